"""From SymPy expressions to code, which runs in NumPy and in mpmath."""
