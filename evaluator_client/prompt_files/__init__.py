"""Reads a benchmark's files, in any usual format and layout. files.py is the way in."""
