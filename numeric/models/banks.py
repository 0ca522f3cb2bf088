"""The scans of a signal's components, each laid out once and then shared."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.scans import Scan, scan
from postselect.numeric.models.signals import Component, Signal
from postselect.numeric.models.templates import Templates


class Bank:
    """Components that differ only in names share theirs."""

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self._kinds: dict[tuple[Component, tuple[int, ...]], Any] = {}
        self._firsts: dict[Any, tuple[Component, tuple[int, ...]]] = {}
        self._templates: dict[Component, Templates] = {}
        self._scans: dict[Any, Scan] = {}
        self._beginnings: dict[int, Bank] = {}

    def beginning(self, length: int) -> "Bank":
        if length not in self._beginnings:
            self._beginnings[length] = Bank(self.signal.beginning(length))
        return self._beginnings[length]

    def first_alike(self, component: Component, places: tuple[int, ...]) -> tuple[Templates, Any]:
        """The grids, and the matching places, of the first component that is this one renamed."""
        signal, columns = self.signal, list(component.columns)
        if (component, places) not in self._kinds:
            names = {signal.params[k]: sp.Symbol(f"{j} ", real=True) for j, k in enumerate(places)}
            self._kinds[component, places] = (
                tuple(shape.xreplace(names) for shape in signal.shapes_of(columns)),
                signal.limits[list(places)].tobytes() + signal.signs[columns].tobytes(),
                signal.is_free[columns].tobytes(),
            )
        first, own = self._firsts.setdefault(self._kinds[component, places], (component, places))
        if first not in self._templates:
            self._templates[first] = Templates(signal, first)
        return self._templates[first], own

    def at(self, templates: Templates, places: Any, points: Array) -> Iterator[tuple[Array, Scan]]:
        """Groups of `points` that agree in the parameters which stay fixed, each with its scan."""
        fixed = [place for place in templates.axes if place not in places]
        values = points[:, fixed]
        is_shared = not fixed or len(points) > 16
        for k, place in enumerate(fixed if is_shared else ()):
            path = templates.paths[place]
            values[:, k] = path[np.searchsorted((path[1:] + path[:-1]) / 2, values[:, k])]
        distinct, groups = (
            (values[:1], np.zeros(len(values))) if not fixed else distinct_rows(values)
        )
        for k, value in enumerate(distinct):
            key, point = (templates, places, value.tobytes()), templates.centre.copy()
            point[fixed] = value
            found = self._scans.get(key) or scan(templates, point, list(places))
            if is_shared and len(self._scans) < 256:
                self._scans[key] = found
            yield np.flatnonzero(groups == k), found


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    if np.all(rows == rows[:1]):
        return rows[:1], np.zeros(len(rows), int)
    return np.unique(rows, axis=0, return_inverse=True)
