"""Reads a benchmark's files, in any usual format and layout. items.py is the way in."""
