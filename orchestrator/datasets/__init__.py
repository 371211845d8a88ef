"""PySyft datasets as assets. Their files are copied and linked, and never run."""
