"""A run as one page, and its tables for the terminal, Markdown and CSV."""
