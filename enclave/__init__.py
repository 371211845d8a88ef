"""The trusted workload. It knows nothing of models or benchmarks, and has no Python API."""

__all__: list[str] = []
