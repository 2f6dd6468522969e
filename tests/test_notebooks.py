"""The course, run top to bottom in a real kernel."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import evalkit as ek

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
PRODUCTION_CALLS = {"04-document-to-production": 1}  # these ask the model each time, by design
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def run_all(path, folder):
    """Gives the requests, runs and promotions of the notebook's lab. The first cell that raises fails the test."""
    NotebookClient(nbformat.read(path, 4), timeout=900, resources={"metadata": {"path": folder}}).execute()
    [made] = (folder / "labs").iterdir()
    lab = ek.Lab(made, read_only=True)
    return lab.requests, lab.runs, lab.promotions


@each_notebook
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_and_running_it_again_repeats_no_work(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    if "PYTEST_XDIST_WORKER" in os.environ:  # torch's threads spin while they wait for a core that another test holds
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    requests, runs, promotions = run_all(path, tmp_path)
    assert set(runs["status"]) == {"completed"} and set(requests["status"]) <= {"ok"}
    assert list(tmp_path.glob("labs/*/*.html"))

    requests_after, runs_after, promotions_after = run_all(path, tmp_path)
    assert runs_after.equals(runs) and promotions_after.equals(promotions)
    assert len(requests_after) == len(requests) + PRODUCTION_CALLS.get(path.stem, 0)
