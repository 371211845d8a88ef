"""What both engines do with a chat: shape it for a model, and read the model's reply."""
