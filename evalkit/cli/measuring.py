"""Commands that measure checkers against people, and ask typed questions about evidence."""

from pathlib import Path
from typing import Any

from evalkit.cli.commands import Access, Commands, Option, open_lab
from evalkit.cli.running import (
    BATCH,
    CONFIDENCE,
    FUNCTION,
    GRADER,
    REPLAY,
    RUN_NAME,
    SPENDING,
    import_graders,
    imported,
    run_outcome,
)
from evalkit.cli.stored import KEY, NAME, SHEET, YES, deleted
from evalkit.cli.terminal import Outcome, confirm, described
lazy from evalkit.api.answers import Validation
lazy from evalkit.api.lab import Lab

commands = Commands()


@commands.add(
    "gold create",
    "Seal outputs that people have judged. Other content under the same name makes a new version.",
    Access.CREATE,
    ["--name reviewed --file reviewed.csv"],
    NAME,
    Option("--file", "FILE", "A table with output and score or label, an MQM file, or preferences.", required=True),
    SHEET,
)
def create_gold(lab: Lab, name: str, file: str, **options: Any) -> Outcome:
    return show_gold(lab, lab.add_gold(name, file, **options))


commands.add_listing("gold list", "List the gold sets.", "golds")


@commands.add("gold show", "Show a gold set.", Access.READ, ["reviewed"], KEY)
def show_gold(lab: Lab, key: Any) -> Outcome:
    gold = lab.get_gold(key)
    return Outcome(gold, described(gold, "id name version hash sealed", outputs=len(gold)))


@commands.add("gold delete", "Delete every version of a gold set.", Access.WRITE, ["reviewed"], KEY, YES)
def delete_gold(lab: Lab, key: str, yes: bool = False) -> Outcome:
    gold = lab.get_gold(key)
    if not yes:
        confirm(question=f"Delete every version of {gold.name!r}, with its labels and meta-evaluations?")
    lab.delete_gold(gold, confirm="delete")
    return deleted("gold set", gold.name)


@commands.add(
    "meta-evaluate",
    "Run graders over a gold set, and measure how far they agree with the people who judged it.",
    Access.WRITE,
    ["--gold reviewed --grader chrf --grader placeholders"],
    Option("--gold", "NAME_OR_ID", "The gold set.", required=True),
    GRADER,
    FUNCTION,
    Option("--positive", "LABEL", "The label that counts as positive; a pass by default."),
    CONFIDENCE,
    RUN_NAME,
    BATCH,
    *SPENDING,
    YES,
)
def meta_evaluate(lab: Lab, gold: str, yes: bool = False, **options: Any) -> Outcome:
    import_graders(options)
    checkers = [*options.pop("graders", ()), *map(imported, options.pop("functions", ()))]
    _confirm_budget(lab.get_gold(gold), yes, options)
    measured: Any = lab.meta_evaluate(gold, checkers, **options)
    run = run_outcome(measured.run)
    return Outcome(measured, run.data | described(measured, "table counts"), run.code)


@commands.add(
    "ask",
    "Ask typed questions about supplied evidence.",
    Access.NONE,
    [
        "cases.jsonl --questions questions.json --validate-only",
        "cases.jsonl --questions questions.json --evaluator jev-latest@typesafe --budget 1 --out answers",
    ],
    Option("cases", "CASES", 'JSON Lines of {"case_id", "state"}.'),
    Option("--questions", "FILE", "The questions by id, unless each case has its own."),
    Option("--evaluator", "MODEL", "model@endpoint."),
    Option("--validate-only", None, "Check the cases and questions, and send nothing. It needs no lab."),
    Option("--out", "FOLDER", "Save the answers, errors, retries, summary and a checkpoint."),
    Option("--checkpoint", "FOLDER_OR_RUN", "Reuse its answers where case, questions and model all match."),
    REPLAY,
    Option("--max-tokens", "N", "A chat evaluator's longest reply.", type=int),
    Option("--temperature", "T", "A chat evaluator's sampling temperature.", type=float),
    RUN_NAME,
    *SPENDING,
    YES,
)
def ask(cases: str, questions: str | None = None, out: str | None = None, yes: bool = False, **options: Any) -> Outcome:
    result: Any = Validation(cases, questions, options.get("evaluator"))
    if options.get("validate_only"):
        outcome = Outcome(result, result.counts | {"warnings": result.warnings})
    else:
        _confirm_budget("\n".join([f"{result.valid_cases:,} valid cases.", *result.warnings]), yes, options)
        if (checkpoint := options.get("checkpoint", "")).isdecimal() and not Path(checkpoint).is_dir():
            options["checkpoint"] = int(checkpoint)
        result = open_lab(options.pop("lab", None), Access.CREATE).ask(cases, questions, **options)
        outcome = run_outcome(result)
    if out:
        result.save(out)
    return outcome


def _confirm_budget(work: object, yes: bool, options: dict[str, Any]) -> None:
    """With no budget there is nothing to confirm: the work is free, or the lab refuses it and gives the estimate."""
    if "budget" in options and not yes:
        confirm(work, question=f"Spend up to ${options['budget']:g}?")
