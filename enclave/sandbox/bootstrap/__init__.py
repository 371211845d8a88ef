"""Builds a sandbox from within a new process. The process that holds the keys imports none of it.

`prelude` runs first, outside the sandbox. It starts `boot`, through bubblewrap if that is a layer.
"""
