"""Whether a formula holds: `check` for one, and `Claim` and `verify` for a list."""
