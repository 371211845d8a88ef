"""The front: the one port, the parties' sessions and their uploads."""
