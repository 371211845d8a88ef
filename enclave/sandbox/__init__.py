"""Confinement of both programs. `prelude`, `boot` and what it imports run in the child."""
