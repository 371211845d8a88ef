"""Decides whether a reply is right. answer_keys.py is the way in."""
