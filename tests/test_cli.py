"""The evalkit command, in this process, and in its own where pipes, signals and imports matter."""

import asyncio
import io
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import evalkit as ek
from evalkit.cli import COMMANDS, main
from evalkit.cli.commands import build_parser

RESULTS = Path(__file__).parent / "files" / "results"
EVALKIT = [sys.executable, "-m", "evalkit"]
START = "run start --dataset numbers --grader exact --no-progress"


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line on the `lab` fixture's folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALKIT_LAB", str(tmp_path / "lab"))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, code=0, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        capsys.readouterr()
        try:
            ended = Ended(main(shlex.split(line)), *capsys.readouterr())
        except SystemExit as stop:
            ended = Ended(stop.code, *capsys.readouterr())
        assert ended.code == code, ended.err
        return ended

    return run


@pytest.fixture
def ready(served, provider, numbers):
    """60 cases, and the saved candidates 1, `half`, which gets half of them right, and 2, `good`."""
    provider.models["half"] = lambda seen: seen.prompt if int(seen.prompt) % 2 else "no"
    served.add_candidate("half", "half@free")
    served.add_candidate("good", "echo@free")
    numbers(60)
    return served


@pytest.fixture
def ran(ready):
    return ready.run("numbers", ["half", "good"], graders=ek.Exact(), progress=False)


@pytest.fixture
def scores(tmp_path):
    """Writes scores.csv from each candidate's share of passes."""

    def write(**shares):
        rows = [(name, case, int(case < 100 * share)) for name, share in shares.items() for case in range(100)]
        pd.DataFrame(rows, columns=["candidate", "case_id", "score"]).to_csv(tmp_path / "scores.csv", index=False)

    return write


def verdicts(ended):
    return {row["candidate"]: row for row in ended.json["table"]}


# Help


def test_help_loads_no_library():
    ended = subprocess.run([sys.executable, "-X", "importtime", *EVALKIT[1:], "--help"], capture_output=True, text=True)
    assert ended.returncode == 0 and "evalkit run compare --dataset" in ended.stdout
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & {"pandas", "numpy", "httpx", "asyncio"}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_the_examples_in_help_are_valid(cli, command):
    examples = cli(f"{command.name} --help").out.partition("Examples:\n")[2].splitlines()
    parser = build_parser(COMMANDS)
    assert {parser.parse_args(shlex.split(line)[1:]).command.name for line in examples} == {command.name}


# From a file to a verdict


def test_a_translation_from_strings_to_a_verdict(cli, provider):
    Path("strings.txt").write_text("".join(f"Pay for {n} items now\n" for n in range(40)))
    provider.models["m"] = lambda seen: "Payer maintenant"
    steps = [{"name": "draft", "model": "m@gpu"}, {"name": "polish", "model": "m@gpu", "prompt": "Polish: {draft}"}]
    Path("two.json").write_text(json.dumps({"steps": steps}))
    cli(f"endpoint create --name gpu --url {provider.url} --price 1,2")
    for name in ("one", "two"):
        cli(f"dataset create --name {name} --text {name}")
        cli(f"workflow create --name {name} --file two.json")
    cli("candidate create --name Plain --model m@gpu")

    assert "Checkout strings" in cli('dataset create --name "Checkout strings" --file strings.txt --target fr-FR').out
    assert "Polish: {draft}" in cli('candidate create --name "Two-pass" --workflow-id 2').out
    started = cli("run start --dataset 3 --candidate 1 --candidate 2 --budget 2.50 --yes")
    assert "completed" in started.out and "80/80" in started.err and len(provider.seen) == 120
    compared = cli("run compare --dataset 3 --baseline 1 --candidate 1 --candidate 2")
    assert "Comparison with Plain" in compared.out and "Two-pass" in compared.out


def test_stored_things_are_listed_shown_and_deleted(cli, provider):
    Path("w.json").write_text('{"steps": [{"name": "only", "model": "echo@gpu"}]}')
    Path("faq.csv").write_text("Frage,Antwort,Auch\nWie?,0042,so\n")
    made = {
        "endpoint": f"--url {provider.url} --price 0.2,0.8 --model echo",
        "workflow": "--file w.json",
        "candidate": """--model echo@gpu --system Hi --max-tokens 9 --params '{"top_p": 0.5}'""",
        "dataset": "--file faq.csv --column input=Frage --column expected=Antwort --column expected=Auch",
    }
    shown = {kind: cli(f"{kind} create --name it {options} --json").json for kind, options in made.items()}
    assert shown["endpoint"]["price"]["output"] == 0.8
    assert shown["candidate"]["steps"][0]["params"] == {"top_p": 0.5}
    assert cli("dataset show it --all --json").json == [{"case_id": "1", "input": "Wie?", "expected": ["0042", "so"]}]
    assert cli("candidate create --name file --workflow w.json --json").json["steps"] == shown["workflow"]["steps"]
    cli("candidate delete file --yes")
    for kind in made:
        assert cli(f"{kind} show 1 --json").json == cli(f"{kind} show it --json").json == shown[kind]
        assert "Choose from: 'it'" in cli(f"{kind} show other", 2).err
        cli(f"{kind} delete it", 2, typed="n\n")
        assert " it " in cli(f"{kind} list").out
        cli(f"{kind} delete 1", typed="y\n")
        assert cli(f"{kind} list --json").json == []


def test_a_run_is_shown_exported_and_deleted(cli, ran):
    assert [row["mean"] for row in cli("run show 1 --json").json["scores"]] == [0.5, 1]
    assert len(cli("run show 1 --table results --json").json) == 120
    assert "echo" in cli("run show 1 --table requests").out
    assert "no table 'history'" in cli("run show 1 --table history", 2).err
    listed = cli("run list --json").json[0]
    assert (listed["budget"], pd.Timestamp(listed["started_at"])) == (None, ran.started_at)
    cli("run export 1 --out results.csv")
    assert pd.read_csv("results.csv")["score"].sum() == 90
    cli("run delete 1", 2)
    cli("run delete 1 --yes")
    assert "none" in cli("run list").out


def test_graders_go_by_type_or_json(cli, ready):
    ended = cli(f"""{START} --candidate half --grader '{{"type": "regex", "pattern": "no|5$"}}' --yes --json""")
    assert {row["grader"]: row["mean"] for row in ended.json["scores"]} == {"exact": 0.5, "regex": 0.6}


def test_functions_and_recorded_outputs_are_candidates(cli, ready):
    Path("chatty_app.py").write_text("print('loading')\ndef answer(case):\n    print('asked')\n    return '7'\n")
    ended = cli(f"{START} --function chatty_app:answer --recorded expected --yes --json")
    assert {row["candidate"]: row["passed"] for row in ended.json["scores"]} == {"answer": 1, "expected": 60}
    assert ended.json["scores"][1]["cost"] is None and "asked" in ended.err
    assert "--function" in cli("run resume 1 --yes", 2).err
    cli("run resume 1 --function chatty_app:answer --yes")


# The lab


@pytest.mark.parametrize(
    "line", ["--lab here dataset create", "dataset --lab here create", "dataset create --lab here"]
)
def test_lab_may_stand_anywhere_and_beats_the_variable(cli, line):
    cli(f"{line} --name a --text b")
    assert [row["name"] for row in cli("--json --lab here dataset list").json] == ["a"]
    assert Path("here").is_dir() and not Path("lab").exists()


@pytest.mark.parametrize("line", ["run list", "quality", "dataset delete a --yes", f"{START} --candidate a --yes"])
def test_only_creating_makes_a_lab(cli, line):
    assert "There is no lab in" in cli(line, 2).err
    assert not any(Path().iterdir())


# Asking, and exit codes


@pytest.mark.parametrize("command", [START, "run race --dataset numbers --grader exact --baseline 1"])
def test_without_yes_it_shows_the_estimate_and_asks(cli, ready, provider, command):
    line = f"{command} --candidate echo@paid --budget 1"
    unanswered = cli(line, 2)
    assert "worst case" in unanswered.err and "--yes" in unanswered.err and not unanswered.out
    cli(line, 2, typed="\n")
    assert not provider.seen and ready.runs.empty
    assert cli(f"{line} --json", typed="Y\n").json["status"] == "completed"


def test_an_estimate_sends_nothing(cli, ready, provider):
    ended = cli("run estimate --dataset 1 --candidate echo@paid --grader exact --margin -0.02 --json")
    assert ended.json["worst_case"] == ready.estimate(1, "echo@paid", graders=ek.Exact()).worst_case > 0
    assert not provider.seen


def test_a_stopped_run_exits_with_3_and_resumes(cli, ready, provider):
    ready.add_candidate("short", "echo@paid", max_tokens=5)
    stopped = cli(f"{START} --candidate short --budget 0.0005 --yes --json", 3).json
    assert stopped["status"] == "stopped" and 0 < len(provider.seen) < 60
    cli("run show 1")
    cli("run resume 1 --budget 1", 2)
    assert cli("run resume 1 --budget 1 --json", typed="yes\n").json["status"] == "completed"
    assert len(provider.seen) == 60


def test_a_gate_on_a_stopped_run_exits_with_3(cli, ready):
    cli(f"{START} --candidate good --candidate echo@paid --budget 0 --yes", 3)
    assert "resume it" in " ".join(cli("run compare 1 --baseline good --gate --margin 0", 3).out.split())


def test_a_price_with_a_decimal_comma_is_refused(cli):
    assert "0.20,0.80" in cli("endpoint create --name gpu --url http://127.0.0.1:8000/v1 --price 0,20", 2).err


def test_the_direction_of_a_score_survives_an_export(cli, lab):
    cases = lab.add_dataset("cases", [{"input": "x", "expected": "a b c", "old": "a b c", "new": "d e f"}] * 60)
    run = lab.run(cases, [ek.Recorded("old"), ek.Recorded("new")], graders=[ek.Ter(), ek.Exact()])
    assert set(ek.compare(run.results, baseline="old").measures["shown"]) == {"worse"}
    cli("run export 1 --out results.csv")
    assert "regression" in cli("compare results.csv --baseline old --gate --margin 0", 1).out


def test_a_failed_run_exits_with_4(cli, ready):
    assert "does not exist" in cli(f"{START} --candidate missing@free --yes", 4).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("dataset create --name a", "--file --text is required"),
        ("dataset create --name a --file none.csv", "does not exist"),
        ("endpoint create --name a --url http://127.0.0.1:1 --price 3", "input and output price"),
        (f"{START} --candidate echo@paid", "budget= is --budget"),
        (f"{START} --candidate 1 --budget nan", "budget must be"),
        (f"{START} --candidate 1 --budg 1", "unrecognized"),
        (f"{START} --candidate 9", "no candidate 9"),
        (f"{START} --yes", "at least one candidate"),
        (f"{START} --candidate 1 --grader exakt", "no grader type 'exakt'"),
        (f"{START} --candidate 1 --grader '{{type: exact}}'", "is not JSON"),
        (f"{START} --function no_such_app:answer", "cannot be imported"),
        ("run compare --baseline 1", "either the runs"),
        ("run compare 1", "Give --baseline"),
        ("run compare 1 --baseline 1 --gate", "--gate needs --margin"),
        ("run compare 1 --baseline 1 --candidate 1 --gate --margin 0", "half"),
        ("run compare 1 --baseline 1 --junit lab", "lab"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(cli, ran, line, message):
    ended = cli(f"{line} --json", 2)
    assert message in ended.err and "Traceback" not in ended.err and not ended.out


def test_a_crash_is_not_a_failed_gate(cli, ready):
    Path("broken_app.py").write_text("1 / 0\n")
    assert "ZeroDivisionError" in cli(f"{START} --function broken_app:answer --yes", 70).err


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_an_interrupt_exits_with_130_and_keeps_the_replies(cli, ready, provider):
    under_way = threading.Event()

    async def slow(seen):
        if len(provider.seen) == 3:
            under_way.set()
        await asyncio.sleep(0.2 if under_way.is_set() else 0)
        return seen.prompt

    provider.models["slow"] = slow
    line = [*EVALKIT, *f"{START} --candidate slow@free --concurrency 1 --yes".split()]
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job inherits "ignore"
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        assert under_way.wait(60)
        process.send_signal(signal.SIGINT)
        told = process.communicate()[1]
    assert process.returncode == 130 and "run resume" in told and "Traceback" not in told
    run = ready.get_run(1)
    assert run.status == "stopped" and run.scores["passed"][0] == len(provider.seen) < 60


def test_a_closed_pipe_is_quiet_and_keeps_the_gates_answer(cli, scores):
    scores(old=0.9, new=0.5)
    line = [*EVALKIT, *"compare scores.csv --baseline old --gate --margin 0".split()]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert process.stderr.read() == "The gate failed. Not promotable: new.\n"
    assert process.returncode == 1


def test_any_text_can_be_printed_on_any_terminal(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    cli("dataset create --name '日本\x1b[2J' --text é")
    cli("dataset list")
    printed = terminal.buffer.getvalue().decode("cp1252")
    assert "é" in printed and r"\u65e5\u672c" in printed and "\x1b" not in printed


# Comparing and the gate


def test_a_dataset_means_each_candidates_latest_completed_run_on_its_newest_version(cli, ran, ready, provider, numbers):
    line = "run compare --dataset 1 --baseline 1 --candidate 2 --json"
    assert verdicts(cli(line))["good"]["delta"] == 0.5
    provider.models["half"] = lambda seen: seen.prompt if int(seen.prompt) % 4 else "no"
    cli(f"{START} --candidate half --yes")
    provider.models["half"] = lambda seen: "no"
    cli(f"{START} --candidate half --candidate missing@free --yes", 4)
    cli("run race --dataset 1 --baseline half --candidate good --grader exact --yes")
    ended = cli(line)
    assert {name: row["delta"] for name, row in verdicts(ended).items()} == {"good": 0.25}
    assert "half from run 2, good from run 1" in ended.err
    numbers(70)
    assert "no completed run on version 2" in cli(line, 2).err


def test_an_old_run_does_not_vouch_for_a_changed_candidate(cli, ran):
    line = "run compare --dataset numbers --baseline half --gate --margin 0"
    cli(line)
    cli("candidate create --name good --model half@free")
    assert "'good' has changed since run 1" in cli(line, 2).err


def test_the_gate_on_a_run(cli, ran):
    assert cli("run compare 1 --baseline 1 --gate --margin 0 --json").json["promotable"] is True
    assert cli("run compare 1 --baseline 1 --gate --margin 0.45 --json", 1).json["promotable"] is False
    cli("run compare 1 --baseline good --gate --margin -0.02", 1)
    assert "regression" in cli("run compare 1 --baseline good --margin -0.02").out


def test_the_gate_needs_every_challenger(cli, scores):
    scores(old=0.6, better=0.9, worse=0.3)
    line = "compare scores.csv --baseline old --gate --margin -0.02"
    assert "Not promotable: worse." in cli(f"{line} --junit out/junit.xml", 1).err
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    failure = suite.find("testcase[@name='worse']/failure").get("message")
    with pytest.raises(AssertionError) as required:
        ek.compare(ek.read_results("scores.csv"), baseline="old", margin=-0.02).require("worse")
    assert str(required.value).endswith(failure)
    cli(f"{line} --candidate better")
    cli(f"{line} --candidate beter", 2)
    assert not Path("lab").exists()


@pytest.mark.parametrize(
    "name",
    ["a|b", "<b>x</b> &amp; ]]>", "[a](b) *c* _d_ `e` ~~f~~ \\", "# a\n\n- b", "bell\x07", "日本語 www.a.example"],
)
def test_names_stay_text_in_markdown_and_xml(cli, scores, name):
    scores(**{f"{name}1": 0.9, f"{name}2": 0.5})
    cli(f"compare scores.csv --baseline {shlex.quote(name + '1')} --markdown s.md --junit j.xml")
    name = name.replace("\x07", "␇")
    assert ElementTree.parse("j.xml").find("*/testcase").get("name") == f"{name}2"
    blocks = MarkdownIt("js-default", {"html": True}).parse(Path("s.md").read_text("utf-8"))
    texts = [part for block in blocks for part in block.children or () if part.content]
    assert {part.type for part in texts} == {"text"}
    plain = " ".join(name.split())
    assert texts[0].content == f"Against {plain}1: 0 of 1 promotable"
    assert [part.content for part in texts[8:13]] == [f"{plain}2", "regression", "no", "100", "-0.400"]
    assert len(texts) == 15 and texts[-1].content.startswith(f"For {plain}2: ")


def test_only_githubs_summary_is_added_to(cli, scores, monkeypatch):
    scores(old=0.6, new=0.9)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    for file in ("step.md", "own.md") * 2:
        cli(f"compare scores.csv --baseline old --markdown {file}")
    assert Path("step.md").read_text() == 2 * Path("own.md").read_text()


@pytest.mark.filterwarnings("ignore:.*under bleu")
def test_another_tools_logs_are_compared(cli):
    results = ek.read_results(RESULTS / "lm-eval")
    baseline, other = results["candidate"].unique()
    ended = cli(f"compare {shlex.quote(str(RESULTS / 'lm-eval'))} --baseline {baseline} --min-cases 2 --json")
    assert verdicts(ended)[other]["reason"] == ek.compare(results, baseline=baseline, min_cases=2)[other].reason


def test_a_race_keeps_its_own_question(cli, ready):
    raced = cli("run race --dataset 1 --baseline 1 --candidate 2 --grader exact --margin -0.1 --yes --json").json
    assert raced["winner"] == "good"
    compared = cli("run compare 1 --candidate good --json").json
    assert (compared["baseline"], compared["margin"], compared["promotable"]) == ("half", -0.1, True)


def test_rules_are_verified(cli, served, provider):
    served.add_dataset("style", [{"input": str(n), "rules": ["Be polite."]} for n in range(3)])
    provider.models["echo-judge"] = lambda seen: '{"verdict": "pass"}'
    ended = cli("run rules --dataset style --candidate echo@free --judge echo-judge@paid --budget 1 --json", typed="y")
    assert [(row["arm"], row["examples"]) for row in ended.json["summary"]] == [("hidden", 3), ("shown", 3)]
    assert "worst case" in ended.err and "Warning: The judge" in ended.err
    assert list(verdicts(cli("run compare 1 --json"))) == ["shown"]


def test_promotion_and_roll_back(cli, ready, provider):
    provider.models["never"] = lambda seen: "no"
    cli(f"{START} --candidate never@free --candidate 1 --candidate 2 --yes")
    assert "may not replace" in cli("promote 1 --baseline 2 --candidate 1 --to live", 1).err
    first = cli("promote --dataset 1 --baseline never@free --candidate 1 --to live --json").json
    assert first["evidence"]["low"] == ready.get_run(1).compare("never@free")["half"].low
    assert cli("run compare --dataset 1 --baseline live --candidate good --json").json["baseline"] == "half"
    assert cli("promote 1 --baseline live --candidate good --to live --json").json["version"] == 2
    assert cli("production show 2 --number 1 --json").json == first
    assert cli("production show 1 --json").json == first
    assert "version 1" in cli("production roll-back live").out
    assert [row["action"] for row in cli("production list --json").json] == ["promote", "promote", "roll back"]


def test_quality_and_routes(cli, ran, ready, provider):
    ready.add_endpoint("other", provider.url, price=ek.Price(1, 2), models=["half"])
    assert [row["quality"] for row in cli("quality --json").json] == [1, 0.5]
    assert cli("route half --min-quality 0.6 --json").json == [{"endpoint": "other", "quality": None, "price": 3}]


def test_reports_are_written(cli, ran):
    cli("report 1 --out run.html")
    cli("report --dataset 1 --baseline half --out decision.html")
    cli("run compare 1 --baseline good --gate --margin 0 --report gate.html", 1)
    assert "good" in Path("run.html").read_text("utf-8")
    assert "improvement" in Path("decision.html").read_text("utf-8")
    assert "regression" in Path("gate.html").read_text("utf-8")


# Checkers and typed questions


def test_checkers_are_measured_against_a_gold_set(cli, served, provider):
    rows = [(n, "q", "a", "a" if n % 2 else "b", "pass" if n % 4 else "fail") for n in range(40)]
    pd.DataFrame(rows, columns=["id", "input", "expected", "output", "label"]).to_csv("gold.csv", index=False)
    assert cli("gold create --name seen --file gold.csv --json").json == cli("gold show 1 --json").json
    assert "seen" in cli("gold list").out
    table = cli("meta-evaluate --gold seen --grader exact --json").json["table"]
    assert {row["measure"]: row["value"] for row in table}["accuracy"] == 0.75
    judged = """meta-evaluate --gold seen --grader '{"type": "llm_judge", "model": "echo@paid", "rubric": "Right?"}'"""
    assert "Spend up to $1?" in cli(f"{judged} --budget 1", 2).err
    cli(f"{judged} --budget 0.000001 --yes", 3)
    assert not provider.seen


@pytest.fixture
def evidence(cli):
    Path("cases.jsonl").write_text("".join(f'{{"case_id": "c{n}", "state": "Paid {n}."}}\n' for n in range(3)))
    Path("q.json").write_text('{"paid": {"type": "boolean", "instructions": "Was it paid?"}}')
    return "ask cases.jsonl --questions q.json"


def test_questions_are_validated_without_a_lab(cli, evidence):
    assert cli(f"{evidence} --validate-only --out v --json").json["valid_cases"] == 3
    assert Path("v/evaluation_validation.json").exists() and not Path("lab").exists()


def test_questions_are_asked_once(cli, served, provider, evidence):
    provider.models["sure"] = lambda seen: '{"paid": 0.9}'
    line = f"{evidence} --evaluator sure@paid --budget 1 --json"
    cli(line, 2)
    assert [row["answer"] for row in cli(f"{line} --out saved", typed="y").json["answers"]] == [0.9] * 3
    for checkpoint in ("saved", "1"):
        assert cli(f"{line} --checkpoint {checkpoint} --yes").json["counts"]["reused"] == 3
    assert len(provider.seen) == len(cli("run show 1 --table answers --json").json) == 3


# Notebooks


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    (folder := tmp_path / "bundle").mkdir()
    for name in ("a.ipynb", "b.ipynb"):
        (folder / name).write_text("{}")
    monkeypatch.setattr("evalkit.cli.starting.bundled_folder", lambda name: folder)


def test_notebooks_never_overwrite_edits(cli, bundle):
    assert cli("notebooks mine --copy-only --json").json["copied"] == ["a.ipynb", "b.ipynb"]
    Path("mine/a.ipynb").write_text("edited")
    Path("mine/b.ipynb").unlink()
    assert cli("notebooks mine --copy-only --json").json["copied"] == ["b.ipynb"]
    assert Path("mine/a.ipynb").read_text() == "edited"


def test_notebooks_name_the_missing_extra(cli, bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert "pip install jupyterlab" in cli("notebooks", 2).err
    assert Path("notebooks/a.ipynb").exists()


def test_a_candidate_is_given_tools_and_a_schema_from_files(cli, lab):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"name": "weather", "parameters": schema}]
    Path("schema.json").write_text(json.dumps(schema))
    Path("tools.json").write_text(json.dumps(tools))
    cli("endpoint create --name gpu --url http://127.0.0.1:8000/v1 --price 0")
    cli("candidate create --name a --model m@gpu --tools tools.json --schema schema.json")
    assert lab.get_candidate("a").form() == ek.Candidate("m@gpu", name="a", tools=tools, schema=schema).form()
    assert "does not exist" in cli("candidate create --name b --model m@gpu --tools none.json", 2).err
