"""A sandbox for one sample, in which the commands that a model chooses are run."""
