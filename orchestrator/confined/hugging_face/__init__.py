"""Loads a Hugging Face model as data: the owner's model, and the evaluator's judge or peers."""
