"""`postselect lepski`: the rule on a file of estimates."""

from typing import Any

import click

from postselect.files.options import file_options, output_options
from postselect.files.output import deliver, table_text


@click.command()
@click.argument("file")
@click.option("--thresholds", metavar="SOURCE", help="The thresholds s_j.")
@click.option("--sd", metavar="SOURCE", help="The estimates' standard deviations.")
@click.option("--delta", type=float, help="Make the thresholds from them, to fail this often.")
@click.option("--bias-bounds", metavar="SOURCE", help="Bounds B_j, for the guarantee.")
@click.option("--constant", default=4.0, show_default=True, help="c in |T_j − T_k| ≤ c·s_k.")
@file_options
@output_options
def command(file: str, constant: float, **options: Any) -> None:
    """Choose among estimates by Lepski's rule.

    FILE has one row per candidate, coarse to fine. Columns headed estimate, threshold, sd and
    bias_bound are found by name; write FILE:COLUMN for estimates under another heading. A SOURCE is
    a column of FILE, OTHER_FILE[:COLUMN], or numbers such as 0.1,0.2,0.4. Without thresholds, they
    are made from the standard deviations, with --delta 0.05 unless it is given.

    For intervals after the rule, see `postselect estimate lepski`.
    """
    from postselect import lepski
    from postselect.files.sources import Sources

    read = Sources(options, file)
    estimates, labels, _, _ = read.observations("estimate")
    deviations = read.vector(options["sd"], "sd")
    bias_bounds = read.vector(options["bias_bounds"], "bias_bound")
    s = read.lepski_thresholds(deviations)
    result = lepski.select(estimates, s, constant)
    names = labels or [str(j) for j in range(len(s))]
    j = result.index
    record = {"index": j, "name": names[j], "estimate": result.estimate, "thresholds": s}
    record["rejections"] = [rejection._asdict() for rejection in result.rejections]

    rows: list[list[Any]] = [
        ["candidate", "estimate", "threshold", "verdict", "rejected_by", "distance", "allowed"]
    ]
    for k, row in enumerate(zip(names, estimates.tolist(), s.tolist(), strict=True)):
        if k < j:
            _, against, distance, allowed = result.rejections[k]
            rows.append([*row, "rejected", names[against], distance, allowed])
        else:
            rows.append([*row, "selected" if k == j else "finer", None, None, None])
    table = table_text(rows, max(abs(estimates) / s))
    lines = [table, "", f"Selected index {j}, with estimate {result.estimate:.15g}."]

    if bias_bounds is not None and constant < 4 and not options["bias_bounds"]:
        read.notes.append("the bias bounds give no guarantee with a constant below 4")
    elif bias_bounds is not None:
        found = lepski.benchmark(bias_bounds, s, sd=deviations, constant=constant)
        record["benchmark"] = found
        if found.exists:
            chance = (
                "" if found.probability is None else f", with probability ≥ {found.probability:.6g}"
            )
            lines.append(f"Benchmark index {found.index}: error ≤ {found.guarantee:.6g}{chance}.")
        read.notes.append(f"the guarantee {found.note}" if found.exists else found.note)
    record["notes"] = read.notes
    deliver(lambda: "\n".join(lines), rows, lambda: record, result.plot, read.notes, options)
