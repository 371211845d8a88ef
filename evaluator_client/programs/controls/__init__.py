"""Tests of the grader itself, before and beside the scoring of the model."""
