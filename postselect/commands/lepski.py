"""`postselect lepski`: the rule on a file of estimates."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from postselect.file_options import deliver, file_options, output_options, stacked, table_text
from postselect.output import to_json
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.numeric.arrays import Array

lepski_options = stacked(
    click.argument("file"),
    click.option("--thresholds", metavar="SOURCE", help="The thresholds s_j."),
    click.option("--delta", type=float, help="Make them from the deviations, to fail this often."),
    click.option("--bias-bounds", metavar="SOURCE", help="Bounds B_j on each estimate's bias."),
    click.option("--constant", default=4.0, show_default=True, help="c in |T_j − T_k| ≤ c·s_k."),
    file_options,
    output_options,
)


class Candidates:
    """The estimates in a file, and the columns that go with them."""

    def __init__(self, file: str, options: dict[str, Any]) -> None:
        from postselect.tables import read_table

        self.table, self.options = read_table(file, **options), options
        self.notes = list(self.table.notes)
        heading = self._heading("estimate")
        chosen = self.table.chosen or (self.table.find(heading) if heading else None)
        self.estimates, self.labels = replace(self.table, chosen=chosen).vector()
        self.bias_bounds = self.column(options["bias_bounds"], "bias_bound")

    def _heading(self, name: str) -> str | None:
        spelt = {own.lower().replace(" ", "_"): own for own in self.table.names}
        return spelt.get(name) or spelt.get(name + "s")

    def column(self, source: str | None, heading: str) -> "Array | None":
        from postselect.tables import read_beside

        source = source or self._heading(heading)
        if source is None:
            return None
        table = read_beside(self.table, source)
        self.notes += table.notes
        return table.vector()[0]

    def thresholds(self, sd: "Array | None") -> "Array":
        from postselect import lepski

        source, delta = self.options["thresholds"], self.options["delta"]
        if source and delta is not None:
            raise InputError("give --thresholds or --delta, not both")
        given = self.column(source, "threshold") if delta is None else None
        if given is not None:
            return given
        if sd is None:
            raise InputError(
                "give --thresholds, or --sd to make them from; or head a column threshold or sd"
            )
        delta = 0.05 if delta is None else delta
        self.notes.append(f"the thresholds are sd·√(2·log(2J/δ)) with δ = {delta:g}")
        return lepski.thresholds(sd, delta)


@click.command()
@click.option("--sd", metavar="SOURCE", help="The estimates' standard deviations.")
@lepski_options
def command(file: str, sd: str | None, constant: float, **options: Any) -> None:
    """Choose among estimates by Lepski's rule.

    FILE has one row per candidate, coarse to fine. Columns headed estimate, threshold, sd and
    bias_bound are found by name; write FILE:COLUMN for estimates under another heading. A SOURCE is
    a column of FILE, or OTHER_FILE[:COLUMN]. Without thresholds, they are made from the standard
    deviations, with --delta 0.05 unless it is given.

    For intervals after the rule, see `postselect estimate lepski`.
    """
    from postselect import lepski

    read = Candidates(file, options)
    deviations = read.column(sd, "sd")
    s = read.thresholds(deviations)
    result = lepski.select(read.estimates, s, constant)
    names = read.labels or [str(j) for j in range(len(s))]
    j = result.index
    record = {"index": j, "name": names[j], "estimate": result.estimate, "thresholds": s}
    record["rejections"] = [rejection._asdict() for rejection in result.rejections]

    rows: list[list[Any]] = [
        ["candidate", "estimate", "threshold", "verdict", "rejected_by", "distance", "allowed"]
    ]
    for k, row in enumerate(zip(names, read.estimates.tolist(), s.tolist(), strict=True)):
        if k < j:
            _, against, distance, allowed = result.rejections[k]
            rows.append([*row, "rejected", names[against], distance, allowed])
        else:
            rows.append([*row, "selected" if k == j else "finer", None, None, None])
    lines = [table_text(rows), "", f"Selected index {j}, with estimate {result.estimate:.10g}."]

    if read.bias_bounds is not None:
        found = lepski.benchmark(read.bias_bounds, s, sd=deviations, constant=constant)
        record["benchmark"] = found
        if found.exists:
            chance = (
                "" if found.probability is None else f", with probability ≥ {found.probability:.6g}"
            )
            lines.append(f"Benchmark index {found.index}: error ≤ {found.guarantee:.6g}{chance}.")
        read.notes.append(f"the guarantee {found.note}" if found.exists else found.note)
    record["notes"] = read.notes
    deliver("\n".join(lines), rows, lambda: to_json(record), result.plot, read.notes, options)
