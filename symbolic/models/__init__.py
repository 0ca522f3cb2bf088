"""One model with no selection: its density, expectations and information."""
