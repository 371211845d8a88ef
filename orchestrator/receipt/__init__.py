"""Verifying a receipt, and the report on it."""
