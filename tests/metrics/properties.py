from hypothesis import settings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
"""For property tests that try the same cases on every run."""
