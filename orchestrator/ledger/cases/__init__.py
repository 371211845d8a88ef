"""What people do about an alert: sign events, file them, rule, score again and be notified."""
