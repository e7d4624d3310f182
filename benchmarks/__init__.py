"""Times unmirage beside what users run today: `python -m benchmarks --help`."""
