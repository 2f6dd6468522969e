"""The manual is true: its examples run and print what it shows, and its links resolve."""

import json
import re
import shlex
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import matplotlib.pyplot as plt
import pytest
from provider import Says

import evalkit as ek
from evalkit.cli import COMMANDS
from evalkit.cli.commands import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    """Each block, after as many empty lines as make a traceback point into the page."""
    text = page.read_text("utf-8")
    return ["\n" * text.count("\n", 0, m.start(2)) + m[2] for m in FENCED.finditer(text) if m[1] in languages]


def examples(page):
    """Each Python block, with the result that the page shows for it: a text block straight after it, or None."""
    text = page.read_text("utf-8")
    following = [
        re.match(r"(?s)\s*```text\n(.*?)```", text[m.end() :]) for m in FENCED.finditer(text) if m[1] == "python"
    ]
    return [(code, shown and shown[1]) for code, shown in zip(blocks(page, "python"), following, strict=True)]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def stand_in(seen):
    """As a judge it passes everything. Otherwise it adds up the prompt's numbers, badly if `small` or swapped."""
    if "tools" in seen.body and seen.messages[-1]["role"] == "user":
        tool = seen.body["tools"][0]["function"]
        numbers = map(int, re.findall(r"\d+", seen.prompt))
        return Says(calls=[(tool["name"], dict(zip(tool["parameters"]["properties"], numbers, strict=False)))])
    if '{"verdicts"' in seen.prompt:
        rules = re.findall(r"^(r\d+): ", seen.prompt, re.MULTILINE)
        return json.dumps({"verdicts": [{"id": rule, "verdict": "pass"} for rule in rules]})
    if "response_format" in seen.body:
        return json.dumps({"reason": "It will do.", "score": 1})
    total = sum(map(int, re.findall(r"\d+", seen.prompt if isinstance(seen.prompt, str) else "")))
    careless = seen.model == "small" and "Check your work" not in str(seen.messages)
    return str(total % 100 if careless or "/swapped/" in seen.path else total)


@pytest.fixture
def reader(provider, tmp_path, monkeypatch):
    """An empty folder, and the stand-in as a proxy, so that it answers for any http:// server that a page names."""
    provider.models.update(small=stand_in, big=stand_in, other=stand_in)
    monkeypatch.setenv("http_proxy", f"http://{urlsplit(provider.url).netloc}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] if "@local" in "".join(code) else [])
        for page in PAGES
        if (code := blocks(page, "python"))
    ],
)
def test_the_examples_run_and_print_what_the_page_shows(page, reader, tmp_path, capsys):
    namespace = {"__name__": "__main__"}
    for code, shown in examples(page):
        exec(compile(code, page, "exec"), namespace)
        printed = capsys.readouterr().out
        if shown is not None:
            assert printed.split() == shown.split(), f"It prints:\n{printed}"
    for name, example in namespace.items():
        if name.startswith("test_"):
            example(tmp_path / name)
    for name, run in namespace.items():  # a run reports its faults without raising
        if isinstance(run, ek.Run):
            assert run.status == "completed", f"{name}: {run.stop_reason}"
            assert not run.scores["errors"].any(), f"{name}: {run}"


def test_the_shell_examples_parse():
    script = "\n".join(block for page in PAGES for block in blocks(page, "sh", "yaml")).replace("\\\n", " ")
    lines = [line for line in script.splitlines() if line.strip().startswith("evalkit ")]
    parser = build_parser(COMMANDS)
    assert [parser.parse_args(shlex.split(line, comments=True)[1:]) for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_the_projects_paths_resolve(page):
    broken = []
    for link in map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", prose(page))):
        target = page.parent / link.path if link.path else page
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in anchors(target))):
            broken.append(link.geturl())
    paths = re.findall(r"(?<![\w/])(?:benchmarks|evalkit|notebooks|tests)/[\w/-]+\.(?:py|ipynb)", prose(page))
    assert broken + [path for path in paths if not (ROOT / path).exists()] == []


def test_every_guide_shows_a_result():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    guides = next(section["Guides"] for section in navigation if "Guides" in section)
    assert [name for name in guides if not any(shown for _, shown in examples(ROOT / "docs" / name))] == []
