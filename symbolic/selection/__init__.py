"""Rules, the three interpretations, and the formulas that follow from them."""
