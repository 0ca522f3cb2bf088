"""`postselect reproduce`: the paper's two figures and their numbers."""

from pathlib import Path

import click

from postselect.files.output import json_option, replacing, save_figure, to_json


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="figures",
    show_default=True,
    help="Folder to write to.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Of H, θ and the noise."
)
@click.option(
    "--trials", type=click.IntRange(2), default=10**6, show_default=True, help="At each point."
)
@click.option("--jobs", type=int, help="Worker processes; -1 uses every core.")
@json_option
def command(out: Path, seed: int, trials: int, jobs: int | None, as_json: bool) -> None:
    """Draw Figures 2 and 3 of the paper, as PNG, PDF and CSV."""
    from postselect import paper_figures

    out.mkdir(parents=True, exist_ok=True)
    setups = paper_figures.setups(seed)
    tables = {
        name: paper_figures.tabulate(setup, trials, jobs, name) for name, setup in setups.items()
    }
    for name, table in tables.items():
        with replacing(out / f"{name}.csv") as path:
            table.to_csv(path, index=False)
        figure = paper_figures.draw(setups[name], table, trials)
        for suffix in ("png", "pdf"):
            with replacing(out / f"{name}.{suffix}") as path:
                save_figure(figure, path, dpi=300)
    draw = {"seed": seed, "trials": trials, "sigma": 1, "H": setups["figure2"].H}
    draw["phi"] = {name: setup.phi for name, setup in setups.items()}
    with replacing(out / "setup.json") as path:
        path.write_text(to_json(draw), "utf-8")
    if as_json:
        rows = {
            name: [row.dropna().to_dict() for _, row in t.iterrows()] for name, t in tables.items()
        }
        click.echo(to_json(draw | rows))
        return
    click.echo(f"Wrote figure2 and figure3 (.png, .pdf, .csv) and setup.json to {out}.")
    click.echo(f"The paper does not publish its draw of H and θ; ours is another (--seed {seed}).")
