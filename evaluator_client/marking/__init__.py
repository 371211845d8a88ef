"""Asks the model, and marks its replies against known answers."""
