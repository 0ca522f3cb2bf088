"""True families with their candidates, in the coordinates in which the engine works."""
