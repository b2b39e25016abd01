"""Makes benchmarks from source tables."""
