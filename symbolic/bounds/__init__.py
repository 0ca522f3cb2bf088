"""Constrained, Bayesian and Barankin bounds, as formulas."""
