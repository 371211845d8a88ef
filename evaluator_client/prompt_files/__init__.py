"""Reads prompt files as people save them. Knows nothing of scoring."""
