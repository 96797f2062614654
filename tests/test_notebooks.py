"""The notebooks run, and are stored as a clean run leaves them."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def get_outputs(notebook):
    return [output for cell in get_code_cells(notebook) for output in cell.outputs]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in get_outputs(notebook))


def test_the_manual_lists_the_notebooks():
    manual = (Path(__file__).parents[1] / "docs" / "getting-started.rst").read_text("utf-8")
    listed = [name for name in manual.split("``") if name.endswith(".ipynb")]
    assert listed == [path.name for path in NOTEBOOKS] != []


def test_stored_with_the_outputs_of_one_clean_run(notebook):
    nbformat.validate(notebook)
    cells = get_code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells)
    assert count_figures(notebook) > 0
    for output in get_outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"


def test_runs_and_draws_its_figures(notebook, tmp_path, monkeypatch):
    # A backend chosen for the terminal would keep the kernel from showing figures.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # KCI stalls when its threads have to share cores with other tests.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected_count = count_figures(notebook)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    assert count_figures(notebook) == expected_count
