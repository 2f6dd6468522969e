"""Commands that start, resume and look into runs."""

import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import evalkit as ek
from evalkit.cli.commands import Access, Commands, Option, json_value, name_or_json
from evalkit.cli.stored import KEY, YES, deleted
from evalkit.cli.terminal import BY_STATUS, Exit, Outcome, confirm, described
from evalkit.core.errors import InputError
lazy from evalkit.api.lab import Lab
lazy from evalkit.api.run import Run
lazy from evalkit.graders.base import Grader

commands = Commands()

TABLES = """results outputs scores regressions requests missions fields classes
            history summary rules by_rule by_tag answers errors retries uncertain""".split()
_TABLES_HELP = f"One of: {', '.join(TABLES)}."
_GRADER_HELP = """A type such as exact, a JSON form such as '{"type": "label", "field": "team"}', or module:function."""
_GRID_HELP = """Every combination, such as '{"target": ["a@gpu", "b@gpu"], "temperature": [0, 1]}'."""

DATASET = Option("--dataset", "NAME_OR_ID", "The cases.", required=True)
FUNCTION = Option("--function", "MODULE:NAME", "A Python function of yours.", dest="functions", many=True)
GRADER = Option("--grader", "GRADER", _GRADER_HELP, dest="graders", type=name_or_json, many=True)
MARGIN = Option("--margin", "M", "In the score's units: 0.02 asks for a win, and -0.02 allows a loss.", type=float)
CONFIDENCE = Option("--confidence", "LEVEL", "For all the candidates at once; 0.95 by default.", type=float)
BUDGET = Option("--budget", "USD", "A hard cap on the run's total. Required if it could cost money.", type=float)
NO_PROGRESS = Option("--no-progress", None, "Hide the progress bar.", dest="progress", action="store_false")
SPENDING = (BUDGET, Option("--concurrency", "N", "The most requests in flight.", type=int), NO_PROGRESS)
REPLAY = Option("--replay-uncertain", None, "Send typed questions again that may have been billed already.")
RUN_NAME = Option("--name", "NAME", "With a name, the same command returns or resumes the run, and pays nothing twice.")
NOTES = Option("--notes", "TEXT", "What this run tries, for `evalkit dataset history`.")
LIMIT = Option("--limit", "N", "Take only this many cases, at random.", type=int)
BATCH = Option("--batch", None, "Half price on OpenAI and Anthropic, in batches that may take a day.")
PLANNING = (
    RUN_NAME,
    Option("--repeats", "N", "Ask for each output this many times.", type=int),
    Option("--seed", "N", "Sets the order of the cases.", type=int),
    Option("--reuse", "RUN", "Take an earlier run's matching replies.", many=True),
    *SPENDING,
)
CANDIDATES = (
    Option("--candidate", "CANDIDATE", "A saved name or id, or model@endpoint.", dest="candidates", many=True),
    Option("--recorded", "SOURCE", "Outputs that exist: a column of the dataset, or a file.", many=True),
    FUNCTION,
    Option("--grid", "JSON", _GRID_HELP, type=json_value),
)
ARMS = (
    Option("--arm", "ARM", "hidden, shown, placebo, half or committee.", dest="arms", many=True),
    Option("--committee", "NAME_OR_ID", "A committee, saved with `evalkit workflow create`."),
    Option("--show", "TEXT", "Your wording around {rules}, and {input} if they are not to come first."),
)
ENTRANTS = (DATASET, *CANDIDATES, GRADER)


def imported(reference: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:  # as `python -m` would have it
        sys.path.insert(0, here)
    try:
        function = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{reference!r} cannot be imported ({error}). Write it like app.support:answer.") from None
    if not callable(function) and not isinstance(function, Grader):
        raise InputError(f"{reference!r} is not a function. Write it like app.support:answer.")
    return function


def import_graders(options: dict[str, Any]) -> None:
    if "graders" in options:
        options["graders"] = [imported(g) if isinstance(g, str) and ":" in g else g for g in options["graders"]]


def take_entrants(options: dict[str, Any]) -> list[Any]:
    import_graders(options)
    recorded, functions = map(ek.Recorded, options.pop("recorded", ())), map(imported, options.pop("functions", ()))
    entrants = [*options.pop("candidates", ()), *recorded, *functions]
    if (grid := options.pop("grid", None)) is not None:
        if not isinstance(grid, dict) or "target" not in grid:
            raise InputError(f"--grid needs an object with a target. {_GRID_HELP}")
        entrants += ek.grid(**grid)
    return entrants


def confirm_estimate(lab: Lab, dataset: str, entrants: Sequence[Any], **options: Any) -> None:
    estimate = lab.estimate(dataset, entrants, **options)
    if estimate.worst_case == 0 or "budget" in options:  # otherwise the lab is about to refuse, with the estimate
        confirm(estimate, question="Start the run?")


def run_outcome(run: Run) -> Outcome:
    fields = "id name notes kind status stop_reason cost spent at_risk budget started_at candidates scores"
    own = " ".join(field for field in ("winner", "saving", "summary", "counts", "answers") if hasattr(type(run), field))
    data = described(run, fields, dataset=run.dataset.name, dataset_id=run.dataset.id) | described(run, own)
    return Outcome(run, data, BY_STATUS.get(data["status"], Exit.DONE))


@commands.add(
    "run start",
    "Run each candidate on every case, and grade the outputs. The first grader is the primary.",
    Access.WRITE,
    [
        "--dataset 3 --candidate 1 --candidate 2 --budget 2.50 --yes",
        "--dataset faq --candidate big@gpu --function app:answer --grader exact --name nightly",
    ],
    *ENTRANTS,
    LIMIT,
    BATCH,
    *PLANNING,
    NOTES,
    YES,
)
def start(lab: Lab, dataset: str, yes: bool = False, **options: Any) -> Outcome:
    entrants = take_entrants(options)
    if not yes:
        confirm_estimate(lab, dataset, entrants, **options)
    return run_outcome(lab.run(dataset, entrants, **options))


@commands.add(
    "run estimate",
    "Say what a run would cost, and what its cases could settle. Nothing is sent.",
    Access.READ,
    ["--dataset faq --candidate 1 --candidate 2 --grader exact --margin -0.02"],
    *ENTRANTS,
    Option("--judge", "MODEL", "For the estimate of `evalkit run rules`: the model that checks the rules."),
    *ARMS,
    MARGIN,
    LIMIT,
    BATCH,
    *PLANNING,
)
def estimate(lab: Lab, dataset: str, **options: Any) -> Outcome:
    foreseen = lab.estimate(dataset, take_entrants(options), **options)
    costs = "expected worst_case batch_saving unbatched cases_affordable"
    return Outcome(
        foreseen,
        described(foreseen, f"cases {costs} smallest_margin cases_needed candidates"),
    )


@commands.add(
    "run race",
    "Like start, but ask only the candidates that could win, and end once the answer is known.",
    Access.WRITE,
    ["--dataset faq --baseline big@gpu --candidate small@gpu --grader exact --goal cheapest --budget 2.50"],
    *ENTRANTS,
    Option("--baseline", "CANDIDATE", "The one to beat.", required=True),
    Option("--goal", "GOAL", "best (the default), or cheapest: at most 2 points worse.", choices=["best", "cheapest"]),
    MARGIN,
    CONFIDENCE,
    *PLANNING,
    NOTES,
    YES,
)
def race(lab: Lab, dataset: str, baseline: str, yes: bool = False, **options: Any) -> Outcome:
    entrants = take_entrants(options)
    if not yes:
        field = {entrant.name: entrant for entrant in map(lab.get_candidate, [baseline, *entrants])}
        planning = {name: value for name, value in options.items() if name not in ("confidence", "goal")}
        confirm_estimate(lab, dataset, list(field.values()), **planning)
    return run_outcome(lab.race(dataset, entrants, baseline=baseline, **options))


@commands.add(
    "run rules",
    "Check candidates against each case's rules, with the rules hidden from them and shown to them.",
    Access.WRITE,
    ["--dataset style --candidate small@gpu --judge big@gpu --budget 1"],
    DATASET,
    *CANDIDATES,
    Option("--judge", "MODEL", "The model that checks the rules.", required=True),
    *ARMS,
    BATCH,
    *PLANNING,
    NOTES,
    YES,
)
def rules(lab: Lab, dataset: str, yes: bool = False, **options: Any) -> Outcome:
    entrants = take_entrants(options)
    if not yes:
        confirm_estimate(lab, dataset, entrants, **options)
    return run_outcome(lab.verify_rules(dataset, entrants, **options))


@commands.add(
    "run resume",
    "Do what a run is missing, and what failed. Nothing is paid for twice.",
    Access.WRITE,
    ["7 --budget 5 --yes", "nightly --function app:answer"],
    KEY,
    FUNCTION,
    REPLAY,
    *SPENDING,
    YES,
)
def resume(lab: Lab, key: str, functions: Sequence[str] = (), yes: bool = False, **options: Any) -> Outcome:
    run = lab.get_run(key)
    if not yes:
        confirm(run, f"The whole run was estimated as {run.estimate.summary()}.", question="Resume it?")
    return run_outcome(lab.resume(run, functions=list(map(imported, functions)), **options))


commands.add_listing("run list", "List the runs.", "runs")


@commands.add(
    "run show",
    "Show a run's scores, or one of its tables.",
    Access.READ,
    ["7", "7 --table results --json"],
    KEY,
    Option("--table", "TABLE", _TABLES_HELP, choices=TABLES),
)
def show_run(lab: Lab, key: str, table: str | None = None) -> Outcome:
    run = lab.get_run(key)
    if table is None:
        return Outcome(run, run_outcome(run).data)
    if not hasattr(type(run), table):
        own = ", ".join(name for name in TABLES if hasattr(type(run), name))
        raise InputError(f"Run {run.id} has no table {table!r}. Choose from: {own}.")
    return Outcome(getattr(run, table))


@commands.add(
    "run export",
    "Write one of a run's tables to a file.",
    Access.READ,
    ["7 --out results.xlsx", "7 --table requests --out spend.csv"],
    KEY,
    Option("--out", "FILE", "Its suffix chooses the format.", required=True),
    Option("--table", "TABLE", f"{_TABLES_HELP} By default, results.", choices=TABLES),
)
def export(lab: Lab, key: str, out: str, table: str = "results") -> Outcome:
    ek.export(show_run(lab, key, table).shown, out)
    return wrote(out)


def wrote(path: str) -> Outcome:
    return Outcome(f"Wrote {path}.", {"path": path})


@commands.add("run delete", "Delete a run with its results. Its spend stays on record.", Access.WRITE, ["7"], KEY, YES)
def delete_run(lab: Lab, key: str, yes: bool = False) -> Outcome:
    run = lab.get_run(key)
    if not yes:
        confirm(question=f"Delete run {run.id}, with its results?")
    lab.delete_run(run, confirm="delete")
    return deleted("run", run.id)
