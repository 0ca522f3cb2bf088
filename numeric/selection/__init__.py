"""The one engine: estimates, bounds, risks and simulations, over any selector."""
