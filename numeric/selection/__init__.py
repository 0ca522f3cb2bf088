"""The spine: estimates, bounds and risks for any candidates and any rule."""
