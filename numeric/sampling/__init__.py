"""Weighted points in a selection region, and what they say about its probability."""
