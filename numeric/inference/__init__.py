"""Intervals that hold after selection: lines through the data, and the truncated normal."""
