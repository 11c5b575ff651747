"""Measures Tokenhue beside its baselines. Run `make bench`, or `python -m benchmarks GROUP...`."""
