"""Seconds for each feature, on small and large inputs: python benchmarks/features.py [SIZE...]

Models are a loopback provider with no latency. Imports are warmed first, except for the command's own.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial

import pandas as pd
from provider import provider

import evalkit as ek
from evalkit.widgets.runs import Runs

JUDGE = "judge@stand-in"
OPTIONS = {"budget": 1000, "progress": False}


def sample(size):
    """Sentences of 8 to 40 words, with a reference and three systems' outputs that stray from it."""
    rng = random.Random(size)
    words = ["".join(rng.choices("abcdefghijklmnoprstuväöü", k=rng.randint(2, 10))) for _ in range(5000)]

    def stray(sentence, share):
        return " ".join(rng.choice(words) if rng.random() < share else word for word in sentence) + " {name} 42."

    sentences = [rng.choices(words, k=rng.randint(8, 40)) for _ in range(size)]
    shares = {"input": 1, "expected": 0, "old": 0.2, "new": 0.1, "poor": 0.4}
    return pd.DataFrame({column: [stray(each, share) for each in sentences] for column, share in shares.items()})


def readers(lab, table):
    units = "".join(
        f'<trans-unit id="{at}"><source>{row.input}</source><target>{row.expected}</target></trans-unit>'
        for at, row in table.iterrows()
    )
    languages = 'source-language="en" target-language="de"'
    xliff = f'<xliff version="1.2"><file original="a" {languages}><body>{units}</body></file></xliff>'
    catalogue = "".join(f'msgid "{row.input}"\nmsgstr "{row.expected}"\n\n' for row in table.itertuples())
    writers = {
        "csv": partial(table.to_csv, index=False),
        "jsonl": partial(table.to_json, orient="records", lines=True),
        "parquet": table.to_parquet,
        "xlsx": partial(table.to_excel, index=False),
        "xlf": lambda path: path.write_text(xliff, "utf-8"),
        "po": lambda path: path.write_text(catalogue, "utf-8"),
        "md": lambda path: path.write_text("\n\n".join(table["input"]), "utf-8"),
    }
    for suffix, write in writers.items():
        write(path := lab.path / f"cases.{suffix}")
        yield f"read .{suffix}", partial(lab.add_dataset, suffix, path)
    yield "read a DataFrame", partial(lab.add_dataset, "cases", table, source_lang="en", target_lang="de")


def graders(lab, table):
    def function(case, output):
        return len(output) < 200

    free = [ek.Exact(), ek.Contains(), ek.Regex(r"\d+\.$"), ek.Numeric(), ek.JsonSchema({"type": "object"})]
    checks = [ek.Placeholders(), ek.Tags(), ek.Numbers(), ek.LengthRatio(), ek.Translated(), ek.Glossary({"ab": "ab"})]
    judges = [ek.Judge(JUDGE, "It is right."), ek.Mqm(JUDGE)]
    for grader in (*free, ek.Custom(function), *checks, ek.ChrF(), ek.Bleu(), ek.Ter(), *judges):
        yield f"grade: {grader.name}", partial(lab.run, "cases", ek.Recorded("new"), graders=grader, **OPTIONS)


def runs(lab, table):
    run = partial(lab.run, "cases", graders=ek.Exact(), **OPTIONS)
    steps = [ek.Step("draft", "m@stand-in"), ek.Step("fix", "m@stand-in", prompt="Mend this: {draft}")]
    lab.add_dataset("rules", table.assign(rules="It keeps the name.\nIt keeps the number."))
    evidence = [{"case_id": str(at), "state": text} for at, text in table["input"].items()]
    question = {"late": {"type": "boolean", "instructions": "Is it late?"}}
    yield "run a model", partial(run, "m@stand-in", name="asked")
    yield "reuse its replies", partial(run, "m@stand-in", reuse="asked")
    yield "resume it, with nothing left", partial(lab.resume, "asked", progress=False)
    yield "run a function", partial(run, lambda case: case.input)
    yield "run a two-step workflow", partial(run, ek.Workflow(steps))
    yield "verify rules, two arms", lambda: lab.verify_rules("rules", "m@stand-in", judge=JUDGE, **OPTIONS).summary
    yield "ask a typed question", lambda: lab.ask(evidence, question, evaluator=JUDGE, **OPTIONS).answers


def applications(lab, table):
    """Classification, extraction and tool calls, graded from recorded outputs, and a tool loop."""

    def look_up(page: int) -> str:
        """Reads a page."""
        return f"Page {page}."

    def app(case):
        return ek.Output(case.input, data={"passages": [case.input]})

    labels = table["input"].str[0]
    records = [{"first": text[0], "length": len(text), "text": text} for text in table["input"]]
    calls = [[{"name": "look_up", "arguments": record}] for record in records]
    turns = [[{"role": "assistant", "tool_calls": [{"id": "1", "function": call}]}] for [call] in calls]
    lab.add_dataset("labels", table.assign(expected=labels, given=table["old"].str[0]))
    lab.add_dataset("fields", table.assign(expected=records, given=list(map(json.dumps, records))))
    lab.add_dataset("calls", table.assign(expected_calls=calls, position=table.index))
    run, given = partial(lab.run, **OPTIONS), ek.Recorded("given")
    calling = ek.Candidate(lambda case: ek.Output(messages=turns[case.position]), name="calling")
    faithful = ek.Judge(JUDGE, "It keeps to {data.passages}.")
    yield "grade labels, by class", lambda: run("labels", given, graders=ek.Label()).classes
    yield "grade JSON, by field", lambda: run("fields", given, graders=ek.JsonFields()).fields
    yield "grade tool calls", partial(run, "calls", calling, graders=ek.ToolCalls())
    yield "judge a function's data", partial(run, "cases", app, graders=faithful)
    yield (
        "run a five-turn tool loop",
        partial(run, "cases", ek.Candidate("m@stand-in", tools=[look_up]), graders="exact"),
    )


def trying(lab, table):
    tries = ek.grid("m@stand-in", system=["Be brief.", "Be exact."], temperature=[0, 1])
    yield "split a dataset", lab.get_dataset("cases").split
    yield "estimate a grid of four", partial(lab.estimate, "cases", tries, graders=ek.Judge(JUDGE, "It is right."))
    yield "list a dataset's history", partial(lab.history, "cases")


def decisions(lab, table):
    systems = [ek.Recorded(column) for column in ("old", "new", "poor")]
    run = lab.run("cases", systems, graders=[ek.ChrF(), ek.Exact()], name="three", **OPTIONS)
    judged = table.assign(id=table.index, output=table["new"], score=table["new"].str.len() % 5)
    gold = lab.add_gold("judged", judged[["id", "input", "expected", "output", "score"]])
    yield "show a run of three", lambda: run._repr_html_()
    yield "compare three on chrF", lambda: run.compare("old").table
    yield "race three on chrF", lambda: lab.race("cases", systems, baseline="old", **OPTIONS).winner
    yield "compare and report", lambda: run.compare("old").report(lab.path / "report.html")
    yield "meta-evaluate chrF", lambda: lab.meta_evaluate(gold, ek.ChrF(), **OPTIONS).table
    yield "copy the lab", partial(lab.copy_to, lab.path.with_name("copy"))


def screens(lab, table):
    """The kernel's part. The browser's is not timed."""
    run = lab.get_run("three")
    yield "open the launcher", lab.launcher
    yield "open a run of three in it", partial(Runs(lab).enter, run)
    yield "open the labeller on a sample", lambda: ek.labeller(run.sample_for_labels(40))


def commands(lab, table):
    def command(line):
        arguments = [sys.executable, "-m", "evalkit", *line.split(), "--lab", lab.path]
        subprocess.run(arguments, check=True, capture_output=True, cwd=lab.path)

    for name, line in {
        "--help": "--help",
        "dataset create": "dataset create --name again --file cases.csv",
        "run start": "run start --dataset again --candidate m@stand-in --grader exact --budget 1000 --yes",
        "run estimate": "run estimate --dataset again --candidate m@stand-in --grader exact",
        "dataset split": "dataset split again",
        "dataset history": "dataset history cases",
        "run list": "run list",
        "run show": "run show three",
        "run compare": "run compare three --baseline old",
        "report": "report three --baseline old --out decision.html",
    }.items():
        yield f"evalkit {name}", partial(command, line)


def measure(size, url):
    with tempfile.TemporaryDirectory() as folder:
        lab, table = ek.Lab(f"{folder}/lab"), sample(size)
        lab.add_endpoint("stand-in", url, price=ek.Price(1, 2))
        for group in (readers, graders, runs, applications, trying, decisions, screens, commands):
            for name, call in group(lab, table):
                start = time.perf_counter()
                result = call()
                yield name, time.perf_counter() - start
                assert not (isinstance(result, ek.Run) and result.scores["errors"].any()), result


if __name__ == "__main__":
    with provider() as url:
        dict(measure(40, url))
        times = {f"{size:,} cases": dict(measure(size, url)) for size in map(int, sys.argv[1:] or [100, 10_000])}
    print(pd.DataFrame(times).to_string(float_format="{:.3f}".format))
