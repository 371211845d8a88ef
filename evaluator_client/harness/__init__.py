"""What `stock:inspect` and `stock:lm-eval` share, to run a harness's tasks against the broker."""
