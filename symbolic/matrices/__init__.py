"""Matrices of symbolic size: declared structure, a normal form and differentiation."""
