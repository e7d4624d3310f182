"""The benchmarks and their statistics. Importing them loads neither Ray nor torch."""
