"""Outputs that already exist, lined up with a dataset's cases."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalkit.core.errors import InputError, refusal
from evalkit.core.files import FilePath
from evalkit.core.message import read_messages, without_native
from evalkit.core.output import Output
from evalkit.readers.formats.any_format import TABLE_SUFFIXES, read_table
from evalkit.readers.formats.cells import as_text, brief, is_blank, parse_json, plain
from evalkit.readers.formats.files import read_text, split_lines, suffix_of
from evalkit.readers.formats.table import Row, Synonyms, Table, names_in
lazy from evalkit.readers import documents
lazy from evalkit.readers.documents.subtitles import Cue, paired_by_time

_SYNONYMS: Synonyms = {"case_id": ("id",), "output": ("completion response prediction hypothesis translation",)}
_KNOWN = (*names_in(_SYNONYMS), "messages")
_FURTHER: Synonyms = {"messages": (), "data": (), "repeat": ()}


def read_takes(source: Any, case_ids: list[str], times: Sequence[tuple[Any, Any]] = ()) -> list[list[Output]]:
    """For each recorded repeat, one output for each case. Its text is None where it is missing, and "" where empty.

    A Series, a mapping, a table and a document are keyed by case id. A list and a plain text file are in case order.
    Subtitles are paired with the cases by their `times`, a start and an end for each, if they have them.
    """
    if isinstance(source, str | os.PathLike) and suffix_of(source) in documents.SUFFIXES:
        return [_from_document(source, case_ids, times)]
    if isinstance(source, str | os.PathLike) and suffix_of(source) not in TABLE_SUFFIXES:
        lines = split_lines(read_text(source))
        while len(lines) > len(case_ids) and is_blank(lines[-1]):
            lines.pop()
        return [_in_order(lines, case_ids, Path(source).name)]
    if isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        return _from_table(read_table(source, known=_KNOWN), case_ids)
    if hasattr(source, "items"):
        pairs = ((f"item {number}", key, output) for number, (key, output) in enumerate(source.items(), 1))
        return [_by_id(pairs, case_ids, f"the {type(source).__name__}")]
    if not isinstance(source, Iterable) or isinstance(source, bytes | set):
        raise InputError(f"{brief(source)} holds no outputs. Give a path, a list, or a Series or dict by case id.")
    items = list(source)
    if items and all(isinstance(item, Mapping) for item in items):
        return _from_table(read_table(items, known=_KNOWN), case_ids)
    return [_in_order(items, case_ids, "the list")]


def _from_document(path: FilePath, case_ids: list[str], times: Sequence[tuple[Any, Any]]) -> list[Output]:
    rows, name = documents.read_document(documents.load(path)), Path(path).name
    if suffix_of(path) == ".srt" and times and all(start and end for start, end in times):
        return _by_time(rows, times, name)
    column = "expected" if documents.is_bilingual(path) else "input"
    wanted = set(case_ids)  # a dataset may lack an entry's further plural forms
    rows = [row for row in rows if row["case_id"] in wanted or not (row.get("plural") and "[" in row["case_id"])]
    return _by_id((("a segment", row["case_id"], row[column] or "") for row in rows), case_ids, name)


def _by_time(cues: list[dict[str, Any]], times: Sequence[tuple[Any, Any]], name: str) -> list[Output]:
    pairs = paired_by_time([Cue.of(*time) for time in times], [Cue.of(cue["start"], cue["end"]) for cue in cues])
    uses = Counter(at for found in pairs for at in found)
    if not uses:
        raise InputError(f"No cue in {name} is shown at the time of a case. Check that it is for the same video.")
    if merged := sum(any(uses[at] > 1 for at in found) for found in pairs):
        warnings.warn(
            f"{name} merges cues: {merged:,} of the {len(pairs):,} cases share their output with a neighbour, "
            "so checks of numbers or length may fail them.",
            stacklevel=2,
        )
    return [Output("\n".join(cues[at]["input"] for at in found)) for found in pairs]


def _from_table(table: Table, case_ids: list[str]) -> list[list[Output]]:
    found = table.find_columns(_SYNONYMS, mend="Name the right one {part!r}.")
    key = found.get("case_id")
    further = table.find_columns(_FURTHER, mend="Name the right one {part!r}.")
    others = [further["messages"]] if "messages" in further else [name for name in table.columns if name != key]
    outputs_in = [found["output"]] if "output" in found else others
    if not found and table.unit == "item" and len(table) == 1:  # a JSON object from id to output
        return [_by_id((("key", *pair) for pair in table.rows[0].items()), case_ids, table.name)]
    if not key or len(outputs_in) != 1:
        raise InputError(
            f"{table.name} needs a 'case_id' and an 'output' column, and has: {table.listed_columns()}. "
            "Rename the columns, or give a .txt file with one output a line. Conversations go in 'messages'."
        )
    columns = dict(further)
    if outputs_in[0] != further.get("messages"):
        columns = {part: name for part, name in further.items() if name != outputs_in[0]} | {"output": outputs_in[0]}
    by_repeat: dict[int, list[tuple[str, Any, Output]]] = {}
    faults = []
    for at, row in enumerate(table.rows):
        cells = {part: row[name] for part, name in columns.items()}
        try:
            repeat, output = _repeat(cells.get("repeat", 0)), _from_cells(cells, typed=table.typed)
        except InputError as error:
            faults.append(f"{table.where(at)}, case {brief(row[key])}: {error}")
        else:
            by_repeat.setdefault(repeat, []).append((table.where(at), row[key], output))
    if faults:
        raise refusal(f"Some outputs in {table.name} cannot be used. Mend these:", faults)
    takes = [_by_id(by_repeat[repeat], case_ids, table.name) for repeat in sorted(by_repeat)]
    return takes or [_by_id((), case_ids, table.name)]


def _repeat(cell: Any) -> int:
    digits = as_text(cell).strip().removesuffix(".0")
    if not digits.isdecimal():
        raise InputError(f"the repeat {brief(cell)} must be a whole number from 0 up")
    return int(digits)


def _from_cells(cells: Row, *, typed: bool) -> Output:
    output = Output()
    if "output" in cells:
        # A CSV file or a sheet has no null: a row that is there with nothing in it is an empty output.
        output = _output(cells["output"] if typed else cells["output"] or "")
    if not is_blank(messages := cells.get("messages")):
        messages = parse_json(messages) if isinstance(messages, str) else messages
        output.messages = without_native(read_messages(messages, "the conversation", to_send=False))
    if not is_blank(cells.get("data")):
        output.data = cells["data"]
        if not typed and isinstance(output.data, str):
            with suppress(InputError):
                output.data = parse_json(output.data)
    return output


def _by_id(entries: Iterable[tuple[str, Any, Any]], case_ids: list[str], name: str) -> list[Output]:
    wanted = set(case_ids)
    outputs: dict[str, Output] = {}
    faults = []
    for where, key, output in entries:
        case_id = "" if key is None else as_text(plain(key)).strip()
        if case_id not in wanted and case_id.removesuffix(".0") in wanted:  # ids that went through a float column
            case_id = case_id.removesuffix(".0")
        if case_id not in wanted:
            faults.append(f"{where}: the dataset has no case {brief(case_id)}")
        elif case_id in outputs:
            faults.append(f"{where}: case {brief(case_id)} has an output already")
        outputs[case_id] = output if isinstance(output, Output) else _output(output)
    if faults:
        like = ", ".join(map(brief, case_ids[:3]))
        raise refusal(f"The outputs in {name} must be keyed by case id ({like}, ...), once each. Mend these:", faults)
    return [outputs.get(case_id) or Output() for case_id in case_ids]


def _in_order(outputs: list[Any], case_ids: list[str], name: str) -> list[Output]:
    if len(outputs) != len(case_ids):
        raise InputError(
            f"There are {len(outputs):,} outputs in {name} for {len(case_ids):,} cases. "
            "Give one for each case, in order, or key them by case id."
        )
    return [_output(output) for output in outputs]


def _output(value: Any) -> Output:
    value = plain(value)
    return Output(None if value is None else as_text(value))
