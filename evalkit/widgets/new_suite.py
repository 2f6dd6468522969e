"""The form that makes a suite from JSON, pasted lines or a file."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipywidgets as w

from evalkit.api.lab import Lab
from evalkit.core.errors import EvalkitError
from evalkit.readers.formats.any_format import TABLE_SUFFIXES, read_table
from evalkit.readers.formats.cells import parse_json
from evalkit.readers.formats.files import suffix_of
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.controls import (
    Column,
    Needs,
    button,
    field,
    given,
    needed,
    note,
    offer,
    row,
    show,
    styled,
    tabs,
    watch,
)
from evalkit.widgets.upload import Upload

EXAMPLE = """[
  {
    "id": "capital-of-france",
    "input": "What is the capital of France? Answer in one word.",
    "expected": "Paris",
    "grader": {"type": "exact"}
  }
]"""
_PARTS = {"input": "Input column", "expected": "Expected column", "case_id": "Id column", "rules": "Rules column"}
_BY_NAME = "(by its name)"


class NewSuite(Column):
    def __init__(self, lab: Lab, outcome: Outcome, on_create: Callable[[str], object]) -> None:
        self._lab, self._outcome, self._on_create = lab, outcome, on_create
        self._name, self._taken = field("Suite name"), w.HTML()
        self._json = field("Cases as JSON", value=EXAMPLE, rows=10, classes="wide code")
        self._lines = field("One case a line, with a tab before its expected answer", rows=10, classes="wide code")
        self._path, self._sheet = field("Or a file's path", "cases.csv", classes="wide"), field("Sheet", "optional")
        self._judge = field("Judge for its rubrics", "model@server")
        upload = Upload(outcome, lambda path: setattr(self._path, "value", path))
        formats = w.HTML(note("CSV, Excel, JSON, YAML, Parquet, text or a document to translate."))
        from_file = Column(row(upload, self._path, self._sheet, self._judge), formats)
        self._source = styled(tabs({"JSON": self._json, "Lines": self._lines, "File": from_file}), "inner")
        self._columns = {part: w.Dropdown(description=label) for part, label in _PARTS.items()}
        self._mapping = row(*self._columns.values())
        self._from, self._to = (
            field(f"{side} language", "to translate", classes="narrow") for side in ("Source", "Target")
        )
        create = button("Create suite", self._create, "primary")
        self._needs = Needs(create, self._missing, *needed(self._name, self._json, self._lines, self._path))
        last = row(self._from, self._to, create, self._needs)
        super().__init__(row(self._name, self._taken), self._source, self._mapping, last)
        watch([self._name], self._check_name)
        watch([self._json, self._lines, self._path, self._sheet], self._offer_columns)
        self._source.observe(lambda _: self._offer_columns(), "selected_index")
        self._offer_columns()

    @property
    def _content(self) -> Any:
        return (self._json, self._lines, self._path)[self._source.selected_index or 0]

    def _missing(self) -> str:
        if not given(self._content):
            return "Upload a file, or give its path." if self._content is self._path else "Enter the cases."
        return "" if given(self._name) else "Name the suite."

    def _check_name(self) -> None:
        taken = given(self._name) in set(self._lab.datasets["name"])
        self._taken.value = note(
            "A suite has this name. These cases will be its next version." if taken else "", "warn"
        )

    def _reading(self) -> dict[str, Any]:
        """What `add_dataset` is to read."""
        if self._content is self._lines:
            return {"source": None, "text": self._lines.value}
        if self._content is self._path:
            return {"source": given(self._path), "sheet": given(self._sheet)}
        cases = parse_json(self._json.value)
        return {"source": cases if isinstance(cases, list) else [cases]}

    def _offer_columns(self) -> None:
        suffix = suffix_of(self._path.value.strip())
        for option, suffixes in ((self._sheet, (".xlsx", ".xlsm")), (self._judge, (".yaml", ".yml", ".json"))):
            show(option, suffix in suffixes)
            if suffix not in suffixes:
                option.value = ""
        columns = []
        if self._content is self._json or (self._content is self._path and suffix in TABLE_SUFFIXES):
            with suppress(EvalkitError):  # Create suite says what is wrong
                columns = read_table(**self._reading()).columns
        for dropdown in self._columns.values():
            offer(dropdown, [_BY_NAME, *columns])
        show(self._mapping, columns)
        self._needs.check()

    def _create(self) -> None:
        with self._outcome.action():
            name, options = self._name.value.strip(), self._reading()
            source = options.pop("source")
            columns = {part: column.value for part, column in self._columns.items() if column.value != _BY_NAME}
            options |= {"columns": columns or None, "judge": given(self._judge)}
            options |= {"source_lang": given(self._from), "target_lang": given(self._to)}
            arguments = [name] if source is None else [name, source]
            suite = self._outcome.make(StandIn.for_lab(self._lab).add_dataset(*arguments, **options))
            for used in (self._name, self._path, self._lines, self._from, self._to):  # or the next suite would get them
                used.value = ""
            self._json.value = EXAMPLE
            self._on_create(name)
            self._outcome.say(f"Saved {name}, read as {suite.read_as}.")
