"""Constrained, Bayesian and Barankin bounds, as numbers."""
