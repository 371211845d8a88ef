"""What people do about an alert: sign a case's events, pass them on, re-score and be told."""
