"""Clean cases from a table, a document or pasted text."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.core.errors import InputError, refusal
from evalkit.core.message import ROLES, Message, calls_in, ends_in_answer, last_text, read_messages
from evalkit.core.spec import to_json
from evalkit.readers.case_fields import read_calls, read_grader, read_rules, read_tags, read_tool_schemas, read_turns
from evalkit.readers.case_images import image_columns, read_image_cell
from evalkit.readers.case_sources import SourceReader
from evalkit.readers.formats.cells import RepeatedKey, as_list, as_text, brief, is_blank, parse_json, read_numbers
from evalkit.readers.formats.table import Row, Synonyms, Table, fold, names_in

# `source` ranks below `question` since, beside one, it says where the question came from.
_SYNONYMS: Synonyms = {
    "case_id": ("id",),
    "input": ("question prompt query problem messages source_text inputs", "source src", "text"),
    "expected": (
        "answer answers reference references ideal expected_output expected_answer ground_truth gold",
        "target target_text ref",
    ),
    "grader": ("graders",),
    "weight": (),
    "rules": ("rule verification_rules",),
    "source_lang": ("source_language src_lang",),
    "target_lang": ("target_language tgt_lang",),
    "document": (),
    "context": (),
    "instructions": ("source_instructions",),
    "tags": ("linguistics",),
    "tools": (),
    "turns": (),
    "expected_calls": (),
    "images": (),
}
# Not "answer 1" and "answer 2": those are as likely to be a question's choices.
_NUMBERED = {"expected": "expected|reference|ref", "rules": "rule"}

_KNOWN = (*names_in(_SYNONYMS), "rule 1", "reference 1", "expected 1")

Columns = Mapping[str, str | list[str]]


def read_cases(
    source: Any = None,
    *,
    text: str | None = None,
    columns: Columns | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    segment: str | None = None,
    sheet: str | int | None = None,
    judge: str | None = None,
    check: Callable[[Row], None] | None = None,
) -> Table:
    """Read cases, or refuse with every faulty row in one message.

    `check` may raise InputError to refuse a case. `judge` is the model for a promptfoo suite's rubrics.
    """
    if (source is None) == (text is None):
        raise InputError("Give the cases either as a source (a path, DataFrame or list) or as text=.")
    chosen = _chosen_columns(columns)
    known = [*_KNOWN, *(name for names in chosen.values() for name in names)]
    languages = {"source_lang": source_lang, "target_lang": target_lang}
    if not isinstance(text, str | None):
        raise InputError(f"text= takes one string, not {brief(text)}. Give a list as the source.")
    reader = SourceReader(
        known=known, input_chosen="input" in chosen, segment=segment, sheet=sheet, judge=judge, **languages
    )
    table = reader.read(source) if text is None else reader.read_lines(text, "the text", "pasted text")
    if not table.rows:
        raise InputError(f"There are no cases in {table.name} (read as {table.read_as}). Add at least one.")
    return _clean(
        table, _assign_columns(table, chosen), {part: lang for part, lang in languages.items() if lang}, check
    )


def _clean(
    table: Table, parts: dict[str, list[str]], defaults: dict[str, str], check: Callable[[Row], None] | None
) -> Table:
    """Works a column at a time, and replaces the table's rows one by one so that only one copy exists."""
    rows = table.rows
    faults: list[tuple[int, str]] = []
    values: dict[str, Sequence[Any]] = {"case_id": []}
    for part, names in parts.items():
        cells = [row[names[0]] for row in rows] if len(names) == 1 else [_gather(row, names) for row in rows]
        if part == "input" or not all(map(is_blank, cells)):
            values[part] = _read_column(part, names[0], cells, table, faults)
    answered = _move_answers(values, faults)
    values["case_id"] = values["case_id"] or list(map(str, range(1, len(rows) + 1)))
    for part, default in defaults.items():
        values[part] = [own or default for own in values.get(part, [None] * len(rows))]
    used = {name for names in parts.values() for name in names}
    if clash := [name for name in table.columns if name in values and name not in used]:
        raise InputError(f"{table.name} has its own column {clash[0]!r}, which columns= would hide. Rename it.")
    values = {part: values[part] for part in _KNOWN if part in values}
    values |= {name: [row[name] for row in rows] for name in table.columns if name not in used}
    names = list(values)
    for index, cells_of_row in enumerate(zip(*values.values(), strict=True)):
        rows[index] = dict(zip(names, cells_of_row, strict=False))
    if check:
        faulty = {index for index, _ in faults}
        for index, case in enumerate(rows):
            try:
                if index not in faulty:
                    check(case)
            except InputError as error:
                faults.append((index, str(error)))
    if faults:
        count = len({index for index, _ in faults})
        heading = f"{count:,} of the {len(rows):,} cases in {table.name} cannot be used. Mend these and try again:"
        if "case_id" in parts:
            faults = [(index, f"{fault} (case {brief(rows[index]['case_id'])})") for index, fault in faults]
        raise refusal(heading, [f"{table.where(index)}: {fault}" for index, fault in sorted(faults)])
    renamed = [f"{' + '.join(map(repr, names))} as {part}" for part, names in parts.items() if names != [part]]
    if answered:
        renamed.append(f"the assistant's last turn as the reference in {answered:,} cases")
    return replace(table, columns=names, read_as=", ".join([table.read_as, *renamed]))


def _move_answers(values: dict[str, Sequence[Any]], faults: list[tuple[int, str]]) -> int:
    """Makes the assistant's last turn the reference, so that no candidate is sent it. Gives how many had one."""
    faulty, inputs, count = {index for index, _ in faults}, list(values["input"]), 0
    key = {part: list(values.get(part) or [None] * len(inputs)) for part in ("expected", "expected_calls")}
    for index, messages in enumerate(inputs):
        if isinstance(messages, str) or index in faulty or not ends_in_answer(messages):
            continue
        count += 1
        inputs[index], answer = _split_answer(messages)
        try:
            calls = read_calls([call.form() for message in answer for call in calls_in(message)])
            for part, found in (("expected", last_text(answer).strip()), ("expected_calls", calls)):
                own = key[part][index]
                if found and own is not None and found not in (own, *as_list(own)):
                    raise InputError(f"the input ends in the assistant's answer, and {part!r} gives another; keep one")
                if found and own is None:
                    key[part][index] = found
        except InputError as error:
            faults.append((index, str(error)))
    if count:
        values["input"] = inputs
        values |= {part: cells for part, cells in key.items() if any(cell is not None for cell in cells)}
    return count


def _split_answer(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    return messages[:end], messages[end:]


def _gather(row: Row, names: list[str]) -> list[Any] | None:
    cells = [row[name] for name in names if not is_blank(row[name])]
    return [item for cell in cells for item in as_list(cell)] or None


def _read_column(part: str, name: str, cells: list[Any], table: Table, faults: list[tuple[int, str]]) -> list[Any]:
    if part == "case_id":
        return _ids(cells, table, faults)
    if part == "weight":
        return _weights(cells, faults)
    if part in ("context", "instructions", "document"):
        return [as_text(cell) if isinstance(cell, int | float) else cell or None for cell in cells]
    if part == "images":
        return _images(cells, table, faults)
    read, is_text = _READERS[part], part in ("input", "expected")
    for index, cell in enumerate(cells):
        if is_text and type(cell) is str and cell and cell[0] != "[" and not cell.isspace():
            continue
        try:
            if is_blank(cell):
                if part == "input":
                    raise InputError("the input is empty; fill it in or remove the row")
                cells[index] = None
                continue
            if not table.typed and isinstance(cell, str) and cell[0] == "[":
                cell = _list_in_cell(cell, part, name)
            cells[index] = read(cell)
        except InputError as error:
            faults.append((index, str(error)))
    return cells


def _list_in_cell(cell: str, part: str, name: str) -> Any:
    """A cell's JSON is read only where it cannot be meant as text: chat messages, or a column like `references`."""
    try:
        if name in ("references", "answers"):
            return parse_json(cell)
        if part == "input" and re.search("[\"']role[\"']", cell):
            messages = parse_json(cell)
            if isinstance(messages, list) and all(
                isinstance(each, dict) and each.get("role") in ROLES for each in messages
            ):
                return messages or cell
    except RepeatedKey:
        raise
    except InputError:
        pass
    return cell


def _ids(cells: list[Any], table: Table, faults: list[tuple[int, str]]) -> list[str]:
    ids = ["" if cell is None else as_text(cell).strip() for cell in cells]
    if "" not in ids and len(set(ids)) == len(ids):
        return ids
    first: dict[str, int] = {}
    for index, case_id in enumerate(ids):
        if not case_id:
            faults.append((index, "the id is empty; give every case an id, or none"))
        elif (earlier := first.setdefault(case_id, index)) != index:
            faults.append((index, f"the id {brief(case_id)} is a duplicate of {table.where(earlier)}; make it unique"))
    return ids


def _images(cells: list[Any], table: Table, faults: list[tuple[int, str]]) -> list[Any]:
    seen: dict[str, Any] = {}  # many cases may ask about one image
    for index, cell in enumerate(cells):
        try:
            if (key := to_json(cell)) not in seen:
                seen[key] = read_image_cell(cell, table.folder)
            cells[index] = seen[key]
        except InputError as error:
            faults.append((index, str(error)))
    return cells


def _weights(cells: list[Any], faults: list[tuple[int, str]]) -> list[float]:
    numbers, unread = read_numbers(cells)
    for index, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
        if index in unread:
            faults.append((index, f"the weight {unread[index]}"))
        elif not is_blank(cell) and (number is None or number <= 0):
            faults.append((index, f"the weight {brief(cell)} must be a number above 0"))
    return [number or 1.0 for number in numbers]


def _input(cell: Any) -> str | list[Row]:
    if not isinstance(cell, list | dict):
        return as_text(cell)
    if isinstance(cell, dict) or not cell:
        raise InputError(f"the input {brief(cell)} is neither text nor a list of chat messages")
    # The calls of a last turn await no result, since that turn is never sent.
    asked, answer = _split_answer(read_messages(cell, "the input", to_send=False))
    if not asked:
        raise InputError("the input holds only the assistant's answer; put the user's message before it")
    return [*read_messages(asked, "the input", to_send=True), *answer]


def _expected(cell: Any) -> Any:
    """Numbers become text, as they are in a CSV file. A dict stays one, for graders that compare structures."""
    if isinstance(cell, list):
        return [item if isinstance(item, list | dict) else as_text(item) for item in cell if not is_blank(item)] or None
    return cell if isinstance(cell, dict) else as_text(cell)


def _chosen_columns(columns: Columns | None) -> dict[str, list[str]]:
    """The user's `columns=`, checked."""
    if not isinstance(columns, Mapping | None):
        raise InputError(f'columns={columns!r} is not a dict. Write it like columns={{"input": "question"}}.')
    chosen = {}
    for part, names in (columns or {}).items():
        part = "case_id" if part == "id" else part
        chosen[part] = [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]
        if part not in _SYNONYMS:
            raise InputError(
                f"columns= names {part!r}, which is no part of a case. The parts are {', '.join(_SYNONYMS)}. "
                'Put the part first and your column second: columns={"input": "question"}.'
            )
        if not chosen[part] or (len(chosen[part]) > 1 and part not in (*_NUMBERED, "images")):
            raise InputError(f"columns= gives {part!r} {len(chosen[part])} columns. Give it one.")
    return chosen


def _assign_columns(table: Table, chosen: dict[str, list[str]]) -> dict[str, list[str]]:
    """The column, or the columns, behind each part that the table has."""
    spelling = {fold(name): name for name in table.columns} | {name: name for name in table.columns}
    chosen = {part: [spelling.get(n) or spelling.get(fold(n), n) for n in names] for part, names in chosen.items()}
    taken = {name for names in chosen.values() for name in names}
    if missing := taken - set(table.columns):
        raise InputError(f"{table.name} has no column {min(missing)!r}. Choose from: {table.listed_columns()}.")
    unchosen = {part: ranks for part, ranks in _SYNONYMS.items() if part not in (*chosen, "images")}
    found = table.find_columns(unchosen, taken=taken, mend="Choose: columns={{{part!r}: {column!r}}}.")
    parts = chosen | {part: [name] for part, name in found.items()}
    for part, stem in _NUMBERED.items():
        matches = {name: re.fullmatch(rf"(?:{stem})#?(\d{{1,4}})", fold(name)) for name in table.columns}
        numbered = sorted((int(match[1]), name) for name, match in matches.items() if match and name not in taken)
        if numbered and part not in chosen:
            parts.setdefault(part, []).extend(name for _, name in numbered)
    if "images" not in chosen and (pictured := image_columns(table, {n for names in parts.values() for n in names})):
        parts["images"] = pictured
    if "input" not in parts:
        raise InputError(
            f"{table.name} (read as {table.read_as}) has no 'input' column. It has: {table.listed_columns()}. "
            'Name one of them "input", or choose it with columns={"input": "its name"}.'
        )
    return {part: parts[part] for part in _SYNONYMS if part in parts}


_READERS: dict[str, Callable[[Any], Any]] = {
    "input": _input,
    "expected": _expected,
    "grader": read_grader,
    "tools": read_tool_schemas,
    "turns": read_turns,
    "expected_calls": read_calls,
    "rules": lambda cell: read_rules(cell) or None,
    "tags": lambda cell: read_tags(cell) or None,
    "source_lang": lambda cell: as_text(cell).strip(),
    "target_lang": lambda cell: as_text(cell).strip(),
}
