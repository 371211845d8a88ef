"""What the stock evaluation programs share: settings, controls, groups, metrics and checks."""
