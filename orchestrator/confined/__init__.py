"""What programs use inside a sandbox, and the clients use at home."""
