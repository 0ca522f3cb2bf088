"""`postselect smooth`: a series from a file, with the bandwidths that Lepski's rule chooses."""

from typing import Any

import click

from postselect.files.options import drop_option, file_options, output_options
from postselect.files.output import deliver, printable, table_text

SHOWN_ROWS = 40


@click.command()
@click.argument("file")
@click.option("--time", metavar="SOURCE", help="The times. [default: the one other column]")
@click.option("--at", metavar="SOURCE", help="Where to evaluate the fit. [default: the times]")
@click.option(
    "--sigma", metavar="SOURCE", help="The noise's standard deviation. [default: estimated]"
)
@click.option("--constant", type=float, help="How far fits may differ. [default: by leave-one-out]")
@drop_option
@file_options
@output_options
def command(file: str, **options: Any) -> None:
    """Smooth a series, with a bandwidth chosen at each point.

    FILE has a column of times and then a column of values; or write FILE:COLUMN for the values,
    and name the times with --time. Times are numbers or dates such as 2020-01-31. A SOURCE is a
    column of FILE, OTHER_FILE[:COLUMN], or numbers such as 1.5,2,2.5.

    \b
    postselect smooth nile.csv:volume --time year --out fit.csv --plot fit.png
    """
    from postselect.files.series import as_cells, read_series
    from postselect.files.sources import Sources
    from postselect.smoothing import smooth

    sources = Sources(options, file)
    series = read_series(sources)
    result = smooth(series.t, series.y, series.at, series.sigma, constant=options["constant"])
    at, notes = as_cells(result.at), [*sources.notes, result.note]
    columns = at, result.estimate.tolist(), result.bandwidth.tolist()
    rows = [(series.names[0], "estimate", "bandwidth"), *zip(*columns, strict=True)]

    def text() -> str:
        shown = [(str(row[0]).removesuffix(".0"), *row[1:]) for row in rows[: SHOWN_ROWS + 1]]
        more = f"... and {len(at) - SHOWN_ROWS:,} more rows, which --csv or --out gives"
        noise = f", σ = {result.sigma:.6g}" if isinstance(result.sigma, float) else ""
        title = f"{series.names[1]} against {series.names[0]}, {len(result.t):,} points{noise}"
        spread = result.y.std() or 1
        lines = [f"{printable(title)}, constant {result.constant:.3g}", ""]
        lines.append(table_text(shown, abs(result.y).max() / spread * 10))
        return "\n".join(lines + [more] * (len(at) > SHOWN_ROWS))

    def figure() -> Any:
        drawn = result.plot()
        drawn.axes[1].set_xlabel(series.names[0], parse_math=False)
        drawn.axes[0].set_ylabel(series.names[1], parse_math=False)
        return drawn

    deliver(
        text, rows, lambda: result.to_dict() | {"at": at, "notes": notes}, figure, notes, options
    )
