"""Evidence in, verified claims out. `blindeval evidence` and `verify` are its public face."""

__all__: list[str] = []
