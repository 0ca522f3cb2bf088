"""What each ready-made problem knows about its rule, to spare the spine work."""
