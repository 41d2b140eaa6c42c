"""The array operations that the core uses, and their NumPy and torch implementations."""
