"""The docstrings are the reference: they leave nothing out, and the site is built from them."""

import dataclasses
import inspect
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(ek, name) for name in ek.__all__}
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
# The methods of the other classes, such as a grader's `assess`, are for the engine to call.
GIVEN = {name: kind for name, kind in CLASSES.items() if kind.__module__.startswith("evalkit.api")}


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("evalkit")]
    return {name: getattr(kind, name) for base in ours for name in vars(base) if not name.startswith("_")}


def explained(thing):
    """The names that head an entry of its docstring or are code in its prose, and those of a docstring it refers to."""
    text = (inspect.getdoc(thing) or "").partition("Example:")[0]
    entries = re.findall(r"^    ([\w*, ]+): \S", text, re.MULTILINE)
    names = set(re.findall(r"\w+", " ".join(entries + re.findall(r"`([^`]*)`", text))))
    for other in re.findall(r"(?:those of|columns of|rows of|as in|[Ll]ike)\s+`([\w.]+)`", text):
        owner = getattr(thing, "fget", thing).__qualname__.partition(".")[0]
        path = (
            other if other[0].isupper() or "." not in getattr(thing, "fget", thing).__qualname__ else f"{owner}.{other}"
        )
        first, _, member = path.partition(".")
        target = getattr(PUBLIC.get(first), member, None) if member else PUBLIC.get(first)
        if target is not None and target is not thing:
            names |= explained(target)
    return names


def test_every_public_name_and_member_has_a_docstring():
    missing = [name for name, thing in PUBLIC.items() if not thing.__doc__]
    for name, kind in CLASSES.items():
        for member, value in members(kind).items():
            is_code = inspect.isroutine(value) or isinstance(value, property)
            if is_code and not inspect.getdoc(value) and member not in explained(kind):
                missing.append(f"{name}.{member}")
    assert missing == []


def test_every_parameter_is_explained():
    calls = {name: thing for name, thing in PUBLIC.items() if name not in GIVEN and name != "Estimate"}
    calls = {name: call for name, call in calls.items() if not call.__module__.endswith("errors")} | {"Lab": ek.Lab}
    for name, kind in GIVEN.items():
        calls |= {f"{name}.{member}": value for member, value in members(kind).items() if inspect.isfunction(value)}
    missing = {
        name: set(inspect.signature(call).parameters) - explained(call) - {"self"} for name, call in calls.items()
    }
    assert {name: left for name, left in missing.items() if left} == {}


@pytest.fixture
def objects(served, provider):
    """One of each kind of object that a lab gives, with something in each of its tables."""
    rules = [{"type": "contains", "text": "1"}]
    rows = [{"input": str(n), "expected": str(n), "rules": rules, "tags": ["a"]} for n in range(60)]
    cases = served.add_dataset("cases", rows)
    steps = served.add_workflow("two", [ek.Step("one", "echo@free"), ek.Step("two", "echo@free", "{one}")])
    candidates = [ek.Recorded(["no"] * 60, name="wrong"), ek.Candidate(steps, name="right")]
    provider.models["judge"] = lambda seen: '{"fine": 0.9}'
    run = served.run(cases, candidates, graders=[ek.Exact(), ek.ChrF()], repeats=2)
    ruled = served.verify_rules(cases, "echo@free", judge="judge@free")
    gold = served.add_gold("gold", ek.bundled("judged-answers"))
    asked = ek.bundled("tickets"), {"fine": {"type": "boolean", "instructions": "Is it fine?"}}
    sample = ruled.sample_for_labels(3)
    sample.read_sheet(sample.items.assign(label_1="pass"))
    return {
        "Lab": served,
        "Dataset": cases,
        "Estimate": run.estimate,
        "Run": run,
        "RaceRun": served.race(cases, candidates, baseline="wrong", graders=ek.Exact()),
        "RulesRun": ruled,
        "CorrectedRules": ruled.corrected_by(sample),
        "Answers": served.ask(*asked, evaluator="judge@free"),
        "Validation": served.ask(*asked, validate_only=True),
        "Comparison": run.compare("wrong"),
        "Production": served.promote(run.compare("wrong"), "right", to="live"),
        "GoldSet": gold,
        "Sample": run.sample_for_labels(3),
        "MetaEvaluation": served.meta_evaluate(gold, [ek.Contains(), ek.ChrF()]),
    }


def test_every_attribute_and_every_column_is_explained(objects):
    missing = {}
    for name, thing in objects.items():
        kind = type(thing)
        fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
        attributes = {member for member in dir(thing) if not member.startswith("_")} - members(kind).keys() | fields
        missing[name] = attributes.difference(*map(explained, kind.__mro__))
        for member in members(kind).keys() - {"cases", "confusion"}:  # those take their columns from the data
            if isinstance(table := getattr(thing, member), pd.DataFrame):
                columns = {*table.columns, *filter(None, table.index.names)}
                missing[f"{name}.{member}"] = columns - explained(getattr(kind, member))
    assert {name: left for name, left in missing.items() if left} == {}


def test_the_index_and_the_site_have_every_public_name():
    index = re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text("utf-8").partition("|---|")[2])
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/api").glob("*.md"))
    assert sorted(index) == sorted(re.findall(r"^::: evalkit\.(\w+)", pages, re.MULTILINE)) == sorted(PUBLIC)


def test_the_navigation_has_every_page():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"])
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md")]
    assert sorted(re.findall(r"[\w/-]+\.md", navigation)) == sorted(pages)


def test_the_site_builds_from_the_docstrings(tmp_path):
    for folder in ("docs", "evalkit"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    page = (tmp_path / "site/api/runs.html").read_text("utf-8")
    assert 'id="evalkit.Run.scores"' in page
    assert "<td><code>floor</code>, <code>ceiling</code></td>" in page
