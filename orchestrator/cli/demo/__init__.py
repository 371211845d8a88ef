"""The demo. It uses the real commands, as a user would, and nothing behind them."""
