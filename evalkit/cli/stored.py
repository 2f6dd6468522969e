"""Commands that create, list, show and delete what a lab stores."""

from argparse import ArgumentTypeError
from functools import partial
from typing import Any

from evalkit.cli.commands import Access, Commands, OneOf, Option, json_value
from evalkit.cli.terminal import Outcome, confirm, described
lazy from evalkit.api.lab import Lab
lazy from evalkit.candidates.candidate import read_workflow
lazy from evalkit.readers.formats.json_yaml import load_document
lazy from evalkit.store import named

commands = Commands()

NAME = Option("--name", "NAME", "What to call it.", required=True)
KEY = Option("key", "NAME_OR_ID", "Which one.")
SHEET = Option("--sheet", "NAME", "The sheet of a workbook.")
YES = Option("--yes", None, "Go ahead without asking.")


def column(text: str) -> tuple[str, str]:
    part, equals, name = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} must look like input=question.")
    return part, name


def price(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return json_value(text)
    rates = [float(rate) for rate in text.split(",")]
    parts = ("input", "output", "cached_input", "cache_write")
    decimal_comma = text.startswith("0,") and "." not in text and any(rates)
    if decimal_comma or (rates != [0] and not 2 <= len(rates) <= len(parts)):
        raise ArgumentTypeError(f"{text!r} must be the input and output price, such as 0.20,0.80, or 0 for free.")
    return 0 if rates == [0] else dict(zip(parts, rates, strict=False))


@commands.add(
    "dataset create",
    "Freeze cases under a name. Other content under the same name makes a new version.",
    Access.CREATE,
    ['--name "Checkout strings" --file strings.txt --target fr-FR', "--name faq --file faq.csv --column input=Frage"],
    NAME,
    OneOf(
        Option("--file", "FILE", "A table, text file, document or promptfoo suite.", dest="source"),
        Option("--text", "TEXT", "The cases themselves, one a line."),
    ),
    Option("--source", "LANGUAGE", "The language of the inputs.", dest="source_lang"),
    Option("--target", "LANGUAGE", "The language to translate into, such as fr-FR.", dest="target_lang"),
    Option("--column", "PART=NAME", "The column that plays a part.", dest="columns", type=column, many=True),
    Option("--segment", "sentence", "Split prose into sentences."),
    Option("--hidden", "COLUMN", "A column that only graders see.", many=True),
    Option("--judge", "MODEL", "The judge for a promptfoo suite's rubrics."),
    SHEET,
)
def create_dataset(lab: Lab, name: str, columns: Any = (), **options: Any) -> Outcome:
    chosen = {part: [named for same, named in columns if same == part] for part, _ in columns}
    return show_dataset(lab, lab.add_dataset(name, columns=chosen or None, **options))


@commands.add(
    "dataset show", "Show a dataset.", Access.READ, ["faq", "3 --all"], KEY, Option("--all", None, "Print every case.")
)
def show_dataset(lab: Lab, key: Any, all: bool = False) -> Outcome:
    dataset = lab.get_dataset(key)
    if all:
        return Outcome(dataset.cases)
    return Outcome(dataset, described(dataset, "id name version hash columns read_as", cases=len(dataset)))


@commands.add(
    "dataset split",
    "Store NAME/dev to tune on and NAME/test to confirm on.",
    Access.WRITE,
    ["faq", "faq --test 0.3"],
    KEY,
    Option("--test", "SHARE", "The share to hold back; 0.5 by default.", type=float),
    Option("--seed", "N", "Another gives another split.", type=int),
)
def split_dataset(lab: Lab, key: str, **options: Any) -> Outcome:
    halves = [half.id for half in lab.get_dataset(key).split(**options)]
    return Outcome(lab.datasets.set_index("id").loc[halves].reset_index().drop(columns="hash"))


@commands.add("dataset history", "List what has been tried on a dataset, and how it scored.", Access.READ, ["faq"], KEY)
def dataset_history(lab: Lab, key: str) -> Outcome:
    history = lab.history(key)
    return Outcome(history["run_id notes candidate grader mean low high scored cost".split()], history)


@commands.add("dataset delete", "Delete every version of a dataset, with its runs.", Access.WRITE, ["faq"], KEY, YES)
def delete_dataset(lab: Lab, key: str, yes: bool = False) -> Outcome:
    dataset = lab.get_dataset(key)
    if not yes:
        confirm(question=f"Delete every version of {dataset.name!r}, with its runs and results?")
    lab.delete_dataset(dataset, confirm="delete")
    return deleted("dataset", dataset.name)


@commands.add(
    "endpoint create",
    "Add a server, or replace the one of that name. No key is stored.",
    Access.CREATE,
    [
        "--name gpu --url http://127.0.0.1:8000/v1 --price 0",
        "--name host --url https://llm.example.com/v1 --api-key-env HOST_KEY --price 0.20,0.80 --model big",
    ],
    NAME,
    Option("--url", "URL", "The API's base address.", required=True),
    Option("--protocol", "NAME", "openai (the default), responses, anthropic, gemini, openrouter, azure or typesafe."),
    Option("--api-key-env", "VARIABLE", "The environment variable that holds the key."),
    Option("--price", "IN,OUT", "USD per million tokens; 0 if it is free; or JSON, by model.", type=price),
    Option("--model", "MODEL", "A model that it serves.", dest="models", many=True),
    Option("--requests-per-minute", "N", "The most requests to send a minute.", type=float),
    Option("--tokens-per-minute", "N", "The most tokens to use a minute.", type=float),
    Option("--timeout", "SECONDS", "How long to wait for a reply.", type=float),
)
def create_endpoint(lab: Lab, name: str, **options: Any) -> dict[str, Any]:
    lab.add_endpoint(name, **options)
    return show_saved("endpoint", lab, name)


@commands.add(
    "workflow create",
    "Save a workflow or committee.",
    Access.CREATE,
    ["--name two-pass --file two-pass.json"],
    NAME,
    Option("--file", "FILE", 'Its JSON form: {"steps": [{"name", "model", "prompt"}, ...]}.', required=True),
)
def create_workflow(lab: Lab, name: str, file: str) -> dict[str, Any]:
    lab.add_workflow(name, file)
    return show_saved("workflow", lab, name)


@commands.add(
    "candidate create",
    "Save a model with its settings, or a workflow, to run by name or id.",
    Access.CREATE,
    ['--name "Two-pass" --workflow-id 2', '--name cheap --model small@gpu --system "Be brief."'],
    NAME,
    OneOf(
        Option("--model", "MODEL", "model@endpoint."),
        Option("--workflow-id", "NAME_OR_ID", "A saved workflow."),
        Option("--workflow", "FILE", "A workflow's JSON file."),
    ),
    Option("--system", "TEXT", "The system prompt."),
    Option("--prompt", "TEXT", "The prompt, with columns in braces: {input}."),
    Option("--max-tokens", "N", "The longest reply.", type=int),
    Option("--temperature", "T", "The sampling temperature.", type=float),
    Option("--params", "JSON", "Other fields of the request.", type=json_value),
    Option("--tools", "FILE", "A JSON or YAML list of the tools to offer."),
    Option("--schema", "FILE", "The JSON Schema that replies must keep to."),
)
def create_candidate(
    lab: Lab, name: str, model: Any = None, workflow_id: Any = None, workflow: Any = None, **settings: Any
) -> dict[str, Any]:
    if model is None:
        model = lab.get_workflow(workflow_id) if workflow is None else read_workflow(workflow)
    for setting in settings.keys() & {"tools", "schema"}:
        settings[setting] = load_document(settings[setting])
    lab.add_candidate(name, model, **settings)
    return show_saved("candidate", lab, name)


@commands.add(
    "copy",
    "Make a whole, consistent copy of the lab, also during a run.",
    Access.READ,
    ["backups/monday"],
    Option("folder", "FOLDER", "Where it goes. It must not hold a lab."),
)
def copy_lab(lab: Lab, folder: str) -> Outcome:
    path = lab.copy_to(folder).path
    return Outcome(f"Copied the lab to {path}.", {"path": str(path)})


def show_saved(kind: str, lab: Lab, key: str) -> dict[str, Any]:
    saved_id = named.find(lab._store, f"{kind}s", key)["id"]
    row: dict[str, Any] = getattr(lab, f"{kind}s").set_index("id", drop=False).to_dict("index")[saved_id]
    if kind != "endpoint":
        row = {field: row[field] for field in ("id", "name", "updated")} | getattr(lab, f"get_{kind}")(key).form()
    return row


def delete_saved(kind: str, lab: Lab, key: str, yes: bool = False) -> Outcome:
    name = show_saved(kind, lab, key)["name"]
    if not yes:
        confirm(question=f"Delete the {kind} {name!r}?")
    getattr(lab, f"delete_{kind}")(name)
    return deleted(kind, name)


def deleted(kind: str, name: object) -> Outcome:
    return Outcome(f"Deleted the {kind} {name!r}.", {"deleted": name})


commands.add_listing("dataset list", "List the datasets' current versions.", "datasets")
for kind in ("endpoint", "workflow", "candidate"):
    commands.add_listing(f"{kind} list", f"List the {kind}s.", f"{kind}s")
    commands.add(f"{kind} show", f"Show one {kind} in full.", Access.READ, ["1"], KEY)(partial(show_saved, kind))
    about = f"Delete one {kind}. The runs that used it stay."
    commands.add(f"{kind} delete", about, Access.WRITE, ["1 --yes"], KEY, YES)(partial(delete_saved, kind))
