"""Exact mathematics: expressions in, expressions out."""
