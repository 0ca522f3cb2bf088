"""Log probabilities of the noncentral χ² and normal laws, in float64 and in mpmath."""
