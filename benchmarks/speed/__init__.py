"""The parts of `benchmarks/run.py`. Each has `measure(repeats)`, which returns its keys of the report."""
