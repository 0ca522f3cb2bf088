"""How every result shows itself: in a terminal, in a notebook and as JSON."""

import html
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import mpmath
import numpy as np


class Report:
    """Base of the result classes, which are `@dataclass(frozen=True, repr=False, eq=False)`.

    `shown` lists the attributes to print. Those that are None or empty text are left out.
    """

    shown: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The shown attributes as lists, numbers and text."""
        return plain(self._entries())

    def _entries(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.shown}
        return {
            name: value
            for name, value in values.items()
            if value is not None and not (isinstance(value, str) and not value)
        }

    def __repr__(self) -> str:
        entries = self._entries()
        width = max(map(len, entries), default=0)
        lines = [
            f"  {name:<{width}}  " + _text(value).replace("\n", "\n" + " " * (width + 4))
            for name, value in entries.items()
        ]
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align:left"><pre>{html.escape(_text(value))}'
            "</pre></td></tr>"
            for name, value in self._entries().items()
        )
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, mpmath.mpf | mpmath.mpc):
        return mpmath.nstr(value, 20)
    if type(value) is np.ndarray:
        return np.array2string(value, precision=6, threshold=100, formatter={"object": _text})
    return str(value)


def plain(value: Any) -> Any:
    """`value` in the types that JSON has. Infinities and NaN become "inf", "-inf" and "nan"."""
    if isinstance(value, Report):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, complex | mpmath.mpc):
        return {"real": plain(value.real), "imag": plain(value.imag)}
    if isinstance(value, mpmath.mpf):
        return mpmath.nstr(value, max(17, mpmath.libmp.prec_to_dps(value.bc)))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else str(value)
