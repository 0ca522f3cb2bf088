"""The fit of a user's own model to data."""

from collections.abc import Mapping
from typing import Any

from postselect.information import estimable
from postselect.numeric.models import sandwich
from postselect.numeric.models.values import read_values
from postselect.symbolic.models.model import Model


def fit(
    model: Model, data: Any, values: Mapping[Any, Any] | None = None, *, dps: int | None = None
) -> sandwich.Fit:
    """The maximum-likelihood estimate from `data`, with its sandwich covariance.

    `values` gives numbers to the model's other symbols; a symbolic size comes from the data.
    """
    checked = read_values({} if values is None else values, [estimable(model, "model")], dps=dps)
    return sandwich.fit(model, data, checked, dps)
