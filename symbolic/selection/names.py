"""The names of the three interpretations and of their estimators."""

from collections.abc import Collection

from postselect.symbolic.errors import InputError

ESTIMATORS = {"msl": "naive", "msnl": "normalized", "psml": "selective"}
"""Each estimator, and the interpretation whose assumed pdf it maximises."""

INTERPRETATIONS = {interpretation: name for name, interpretation in ESTIMATORS.items()}


def choose(value: object, name: str, choices: Collection[str]) -> str:
    """`value` as one of `choices`, in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
