"""One model with no selection, as numbers: its fit, its moments and its bound."""
