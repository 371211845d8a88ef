"""`blindeval-evaluator replay`. It runs at home only, so it is not in the image."""
