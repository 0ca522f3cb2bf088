from pathlib import Path

import nbformat
from nbclient import NotebookClient


def test_the_tour_runs_and_shows_formulas_and_a_figure(tmp_path):
    notebook = nbformat.read(Path(__file__).parent.parent / "docs" / "tour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    kinds = {kind for output in outputs for kind in output.get("data", {})}
    assert {"text/latex", "text/html", "image/png"} <= kinds
