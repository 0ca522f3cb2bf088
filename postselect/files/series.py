"""The times and values of a series, from a command's files."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from postselect.files.layout import NUMERIC
from postselect.files.sources import Sources, typed_numbers
from postselect.files.tables import DATE, Table
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError

Column = tuple[Table, int]


class TimeSeries(NamedTuple):
    t: Array
    y: Array
    at: Array | None
    sigma: Array | None
    names: tuple[str, str]
    """Those of t and y."""


def read_series(sources: Sources) -> TimeSeries:
    main, options = sources.main, sources.options
    assert main is not None
    sigma = options["sigma"] and typed_numbers(options["sigma"])
    used = (
        {"sigma": _column(sources.table(options["sigma"]))}
        if options["sigma"] and sigma is None
        else {}
    )
    if options["time"]:
        used["t"] = _column(sources.table(options["time"]))
    taken = [i for table, i in used.values() if table.cells is main.cells]
    spare = main.spare(taken + (main.chosen or []))
    # pandas saves a Series with its dates, or its years, as the unnamed first column.
    if main.unnamed and "t" not in used and len(spare) + len(main.chosen or []) == 1:
        first = main.cells[0, 0]
        spare = [0] * (not isinstance(first, str) or bool(NUMERIC.match(first))) + spare
    if "t" not in used and len(spare) == (1 if main.chosen else 2) and len(main.cells) > 1:
        used["t"] = main, spare.pop(0)
    elif "t" not in used and main.chosen and spare and len(main.chosen) == 1:
        raise InputError(f"name the times with --time, from: {', '.join(main.names[:20])}")
    used["y"] = (main, spare[0]) if not main.chosen and len(spare) == 1 else _column(main)

    size = len(used["y"][0].cells)
    for key, (table, _) in used.items():
        if len(table.cells) != size:
            flag = "--time" if key == "t" else "--sigma"
            raise InputError(f"{flag} has {len(table.cells)} rows, but there are {size} values")
    keep = sources.complete_rows(*((table, [i]) for table, i in used.values()))
    used = {key: (table.take(keep), i) for key, (table, i) in used.items()}
    if "t" not in used:
        sources.notes.append("the times are the row numbers, as if rows were evenly spaced")
    at = options["at"] and typed_numbers(options["at"])
    if options["at"] and at is None:
        typed = _dates(np.array(options["at"].split(",")))
        at = _times(*_column(sources.table(options["at"]))) if np.isnat(typed).any() else typed
    values, column = used["y"]
    return TimeSeries(
        _times(*used["t"]) if "t" in used else values.rows + 1.0,
        values.numbers(column),
        at,
        Table.numbers(*used["sigma"]) if "sigma" in used else sigma,
        (_name(*used["t"], "t") if "t" in used else "row", _name(values, column, "y")),
    )


def as_cells(times: Array) -> list[Any]:
    """Numbers as they are, and dates as ISO text with no more digits than they need."""
    return (pd.Index(times).astype(str) if times.dtype.kind == "M" else times).tolist()


def _column(table: Table) -> Column:
    columns = table.vector_columns()
    return (table, columns[0]) if len(columns) == 1 else (table.transposed(columns), 0)


def _name(table: Table, column: int, default: str) -> str:
    name = table.names[column]
    return default if name.isdecimal() else name


def _times(table: Table, column: int) -> Array:
    cells = table.cells[:, column]
    if cells.dtype != object or not DATE.match(cells[0]):
        return table.numbers(column)
    dates = _dates(cells)
    for row in np.flatnonzero(np.isnat(dates)):
        raise InputError(
            f"{table.path}: line {table.lines[row]}, column {table.names[column]!r} holds "
            f"{cells[row][:40]!r}; write dates as 2020-01-31 or 2020-01-31 14:30, or give numbers"
        )
    return dates


def _dates(texts: Array) -> Array:
    """Only the year-first form, since 01/02/2024 is another day in another country."""
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    return dates.tz_localize(None).to_numpy()
