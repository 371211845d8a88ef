"""The Python API. It hands out plain values, so that all behind it is free to change."""
