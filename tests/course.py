"""Runs the course's notebooks, and stores their outputs in them.

python tests/course.py            refresh every notebook's outputs
python tests/course.py 01 03      only these

A model's greedy text can differ from one CPU to the next, and every figure after it would then differ too. So the local
models' replies are kept in tests/course_replies/, and a notebook is given those. Only a new request goes to the model.
To have all of a notebook's requests answered anew, delete its file there.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from evalkit.core.spec import digest
from evalkit.gateway import local
from evalkit.gateway.exchange import Reply, Usage

TESTS = Path(__file__).resolve().parent
NOTEBOOKS = sorted((TESTS.parent / "notebooks").glob("*.ipynb"))
NOTES = "replies.json"
WIDGET = "application/vnd.jupyter.widget-view+json"


def replies_file(path):
    return TESTS / "course_replies" / f"{path.stem}.json"


class Replies:
    """Inside the kernel, stands between evalkit and its local models.

    With `check_one_in`, that share of the kept replies is asked for again. The replies that were `used`, and those
    that were so `checked`, are noted in the working folder.
    """

    def __init__(self, file, check_one_in):
        self.kept = json.loads(Path(file).read_text("utf-8")) if Path(file).exists() else {}
        self.check_one_in, self.used, self.checked = check_one_in, {}, []
        self.ask_model, local._answer = local._answer, self.answer
        self.note()

    def is_asked(self, key):
        return key not in self.kept or (self.check_one_in and int(key, 16) % self.check_one_in == 0)

    def answer(self, model, max_tokens, requests):
        keys = [digest([model, max_tokens, each.messages, each.choices, each.params]).hex()[:12] for each in requests]
        asked = {key: request for key, request in zip(keys, requests, strict=True) if self.is_asked(key)}
        outcomes = self.ask_model(model, max_tokens, list(asked.values())) if asked else []
        for (key, request), (reply, error) in zip(asked.items(), outcomes, strict=True):
            if error:
                raise error
            if key in self.kept:
                weighed = bool(request.choices)
                self.checked.append({"model": model, "weighed": weighed, "kept": self.kept[key][0], "now": reply.text})
            else:
                self.kept[key] = [reply.text, reply.finish_reason, *reply.usage[:2]]
        self.used |= {key: self.kept[key] for key in keys}
        self.note()
        kept = [self.kept[key] for key in keys]
        return [(Reply(text, finish, usage=Usage(*tokens)), None) for text, finish, *tokens in kept]

    def note(self):
        Path(NOTES).write_text(json.dumps({"used": self.used, "checked": self.checked}))


def run_all(path, folder, *, check_one_in=None, then=""):
    """Runs a notebook in a new kernel, and then the code `then`. The first cell that raises stops it.

    Gives the notebook as it would be stored, and the `used` and `checked` of its `Replies`.
    """
    notebook = nbformat.read(path, 4)
    before = f"import sys; sys.path.append({str(TESTS)!r}); import course"
    before += f"\ncourse.Replies({str(replies_file(path))!r}, {check_one_in})"
    first, last = map(nbformat.v4.new_code_cell, [before, then])
    cells, notebook.cells = notebook.cells, [first, *notebook.cells, last]
    NotebookClient(notebook, timeout=1800, record_timing=False, resources={"metadata": {"path": folder}}).execute()

    notebook.cells = cells
    notebook.metadata.pop("widgets", None)
    notebook.metadata.language_info = {"name": "python"}
    for number, cell in enumerate([cell for cell in cells if cell.cell_type == "code"], 1):
        cell.execution_count = number
        cell.outputs = [output for output in cell.outputs if is_worth_storing(output)]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = number
            if output.get("name") == "stderr":  # a warning begins with the path of the cell's temporary file
                output.text = re.sub(r"(?m)^.*\.py:\d+: (?=\w*Warning)", "", output.text)
    # As if the notebook had been run in "." and not in a temporary folder.
    stored = nbformat.reads(nbformat.writes(notebook).replace(f"{folder.resolve()}/", ""), 4)
    return stored, json.loads((folder / NOTES).read_text())


def is_worth_storing(output):
    """Widgets are dead without a kernel. Progress, and libraries' remarks on downloads, are about the machine."""
    data = output.get("data", {})
    if output.get("name") == "stderr":
        return not re.search(r"HF Hub|huggingface_hub|tqdm", output.text)
    return WIDGET not in data and "<progress" not in data.get("text/html", "")


def refresh(path):
    with tempfile.TemporaryDirectory() as folder:
        notebook, replies = run_all(path, Path(folder))
    nbformat.write(notebook, path)
    if replies["used"]:
        lines = [f'"{key}": {json.dumps(kept, ensure_ascii=False)}' for key, kept in sorted(replies["used"].items())]
        replies_file(path).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    for path in NOTEBOOKS:
        if path.name.startswith(tuple(sys.argv[1:]) or ""):
            print(path.name, flush=True)
            refresh(path)
