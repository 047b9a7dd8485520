"""Benchmarks. Each runs as `python -m bench.NAME` with PYTHONPATH=tests."""
