"""The benchmarks: `make bench`, or `python3 -m bench --help`. docs/performance.md has the results."""
