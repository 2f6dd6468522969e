"""The course: its stored outputs are what its code gives, its prose is true of them, and Run All works twice.

tests/course.py says how a real model's replies are kept from making this flaky.
"""

import copy
import difflib
import json
import re

import nbformat
import pytest
from course import NOTEBOOKS, WIDGET, run_all

import evalkit as ek

CHECK_ONE_IN = 4
PRODUCTION_CALLS = {"04": 1}  # these ask the model each time, by design
# Run in a notebook's kernel after its last cell: what its prose says of the results, and what it suggests trying.
PROSE = {
    "01": """
assert len(quiz) == 120 and comparison["large"].promotable
assert comparison.differences("large")["delta"].iloc[0] < 0
assert "Oslo" in production("What is the capital of Norway?")
""",
    "02": """
cases = [ek.cases_needed(margin=margin, disagreement=0.1, challengers=2) for margin in (-0.1, -0.05)]
assert 3 <= cases[1] / cases[0] <= 4
assert lab.history(dev).set_index("candidate")["mean"].idxmin() == "nano"
assert list(comparison.table["verdict"]) == ["improvement", "tradeoff"]
assert list(comparison.table["promotable"]) == [True, False]
assert ek.compare(first, baseline="large", margin=MARGIN)["medium"].low < MARGIN
assert comparison.by("kind").query("shown != ''")[["candidate", "kind"]].values.tolist() == [["tiny", "multiply"]]
assert race.winner == "new-e" and len(race.outputs) < 0.2 * 6 * len(fresh)
assert list(lab.promotions["candidate"]) == ["medium", "new-e"]
assert run.compare(baseline=large, margin=MARGIN, guard="kind")["medium"].promotable
""",
    "03": """
assert len(gold) == 40 and len(few) == 6
reference, mismatched, parrot, silent = checked.summary.itertuples()
assert reference.failed == 0 and mismatched.passed == 1
cheats = checked.rules.query("candidate in ['parrot', 'silent']")
assert set(cheats["reason"]) == {"rule_echo", "empty_candidate"} and not cheats["judged"].any()
[mute] = unread.summary.itertuples()
assert pd.isna(mute.example_pass_rate) and (mute.example_pass_floor, mute.example_pass_ceiling) == (0, 1)
shown, placebo = run.effect.rules.itertuples()
assert shown.broke > shown.fixed and shown.low < 0 < shown.high and placebo.high < 0
copied = outputs.eq(gold.cases.set_index("case_id")["input"], axis=0)
assert copied["shown"].mean() > 0.4 > 0.1 > copied["hidden"].mean()
assert list(run.rules.query("reason == 'rule_echo'")["arm"]) == ["shown"]
measures = corrected.agreement.table["value"].round(2)
assert list(measures[["rule_accuracy", "rule_kappa", "rule_false_positive_rate"]]) == [0.77, 0.55, 0.33]
assert measures["rule_missed_positive_rate"] < 0.1
verdicts = run.rules.merge(run.outputs.rename(columns={"candidate": "arm"})[["arm", "case_id", "output"]])
verdicts = verdicts.merge(gold.cases[["case_id", "input"]]).merge(labels)
verdicts["label"] = [row.rules[int(row.rule[1:]) - 1] for row in verdicts.itertuples()]
overlooked = verdicts.query("judged and verdict == 'pass' and label == 'fail'")
assert (overlooked["output"] == overlooked["input"]).mean() > 0.5
example, rule = corrected.effect.loc["shown"].itertuples()
assert round(rule.corrected, 2) == -0.25 and rule.high < 0 and example.low < 0 < example.high and rule.labelled == 40
assert all(row.low < 0 < row.high for row in corrected.effect_against("placebo").loc["shown"].itertuples())
released = panel.outputs.query("finish_reason != 'held'")
assert len(released) == 2 == panel.summary["passed"].item() and released["output"].str.contains("</").all()
""",
    "04": """
assert run.scores.query("grader == 'chrf'").set_index("candidate")["corpus"].idxmax() == "t5"
assert {"tags", "placeholders"} <= set(results.query("candidate == 't5' and score == 0")["grader"])
assert not run.compare(baseline="t5")["polished"].promotable
""",
    "05": """
assert len(gold.items) == 60 and gold.items["input"].nunique() == 15
for item in draft.items.itertuples():
    draft.label(item.id, label="pass")
draft.seal()
""",
    "06": """
assert len(result.errors) == 0 and "Hello, is anyone there?" in tickets.read_text()
assert len(lab.get_run("one more").requests) == len(questions)
""",
    "07": """
assert comparison.table["promotable"].all()
costs = run.scores.groupby("candidate")["cost"].first()
assert costs["small"] < costs["guarded"] < costs["large"] / 10
assert set(lab.requests.query("model == 'large'")["run_id"]) == {agents.id}
assert list(comparison.by("kind").query("candidate == 'guarded' and shown == 'better'")["kind"]) == ["demand"]
assert support("Refund order 103 right now!", budget=0.01)
""",
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def shown(notebook):
    """Every line that a reader sees in the outputs. Of a plot that is its words, since fonts move its shapes."""
    lines = []
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            page = re.sub(r"(?s)<style.*?</style>", "", data.get("text/html", ""))
            plot = re.findall(r">([^<>]+)</text>", data.get("image/svg+xml", ""))
            text = "" if plot else output.get("text") or data["text/plain"]
            lines += [f"[{cell.execution_count}] {line}" for line in [*text.splitlines(), *page.splitlines(), *plot]]
    return lines


def differences(stored, fresh):
    return "\n".join(difflib.unified_diff(shown(stored), shown(fresh), "stored", "fresh", n=0, lineterm=""))


def is_alike(check):
    if check["weighed"]:
        return json.loads(check["now"]) == pytest.approx(json.loads(check["kept"]), abs=0.01)
    return check["now"] == check["kept"]


def drifted(checked):
    """The replies of each model that has changed. Another CPU may tip a near tie, so one, or a tenth, may differ."""
    found = []
    for model in {check["model"] for check in checked}:
        own = [check for check in checked if check["model"] == model]
        unlike = [check for check in own if not is_alike(check)]
        if len(unlike) > max(1, len(own) / 10):
            found += unlike
    return found


def work_done(folder):
    [made] = (folder / "labs").iterdir()
    lab = ek.Lab(made, read_only=True)
    return lab.requests, lab.runs, lab.promotions


@each_notebook
def test_a_notebook_reads_well_without_running(path):
    notebook, text = nbformat.read(path, 4), path.read_text("utf-8")
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)) and shown(notebook)
    assert len(text) < 300_000
    assert not re.findall(rf"{re.escape(WIDGET)}|<progress|<script|/tmp/|/home/|/Users/|site-packages", text)
    assert not [line for line in shown(notebook) if re.search(r"\.\.\.</td>", line)], "pandas cut a text short"


@each_notebook
def test_a_notebooks_links_lead_somewhere(path):
    for page, anchor in re.findall(r"\]\((\.\./[^)#]+)#?([^)]*)\)", path.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.+)", (path.parent / page).read_text("utf-8").lower())
        assert not anchor or anchor.replace("-", " ") in headings, page


@pytest.mark.parametrize(
    ("before", "after"), [("2,545", "2,546"), ("<td>medium</td>", "<td>tiny</td>"), (">new-e</text>", ">new-d</text>")]
)
def test_a_changed_figure_table_or_plot_is_noticed(before, after):
    stored = nbformat.read(NOTEBOOKS[1], 4)
    assert not differences(stored, copy.deepcopy(stored))
    assert differences(stored, nbformat.reads(nbformat.writes(stored).replace(before, after), 4))


def test_a_changed_model_is_noticed_and_a_tipped_tie_is_not():
    same = {"model": "m", "weighed": False, "kept": "Paris", "now": "Paris"}
    weighed = {"model": "judge", "weighed": True, "kept": "[0.6, 0.4]"}
    assert not drifted([same] * 19 + [same | {"now": "Paris."}] + [weighed | {"now": "[0.6001, 0.3999]"}] * 5)
    assert drifted([same] * 17 + [same | {"now": "Rome"}] * 3)
    assert drifted([same] * 50 + [weighed | {"now": "[0.5, 0.5]"}] * 2)


@pytest.mark.slow
@each_notebook
def test_a_notebook_gives_its_stored_outputs_and_runs_again_for_nothing(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # torch's threads spin while they wait for a core
    number = path.name[:2]
    fresh, replies = run_all(path, tmp_path, check_one_in=CHECK_ONE_IN, then=PROSE[number])
    changes = differences(nbformat.read(path, 4), fresh)
    assert not changes, f"If this is meant, run `python tests/course.py {number}`, and reread the prose.\n{changes}"
    assert bool(replies["checked"]) == ("@local" in path.read_text("utf-8"))
    assert not drifted(replies["checked"])
    requests, runs, promotions = work_done(tmp_path)
    assert set(runs["status"]) == {"completed"} and set(requests["status"]) <= {"ok"}
    assert list(tmp_path.glob("labs/*/*.html"))

    run_all(path, tmp_path)
    requests_after, runs_after, promotions_after = work_done(tmp_path)
    assert runs_after.equals(runs) and promotions_after.equals(promotions)
    assert len(requests_after) == len(requests) + PRODUCTION_CALLS.get(number, 0)
