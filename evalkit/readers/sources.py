"""What a dataset's source holds, as a table whose rows are not yet checked."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from evalkit.core.errors import InputError
from evalkit.readers import tables
from evalkit.readers.table import Row, Table, from_records
from evalkit.readers.text import StrPath, decode, read_bytes, split_lines, suffix_of
from evalkit.readers.values import is_blank


def read_source(
    source: Any,
    known: Collection[str],
    *,
    source_lang: str | None,
    target_lang: str | None,
    segment: str | None,
    sheet: str | int | None,
    judge: str | None,
) -> Table:
    paths = _paths(source)
    if paths and suffix_of(paths[0]) not in tables.SUFFIXES:
        from evalkit.readers import documents

        def read(path: StrPath) -> Table:
            name = Path(path).name
            if suffix_of(path) in documents.SUFFIXES:
                rows = documents.read_document(path, source_lang=source_lang, target_lang=target_lang, segment=segment)
                return from_records(enumerate(rows, 1), (), name=name, read_as="a document", unit="segment")
            if suffix_of(path) not in (".txt", ".text"):
                return tables.read_table(path, known=known, sheet=sheet)
            text, encoding = decode(read_bytes(path))
            return from_lines(text, name=name, read_as=f"{encoding} text", segment=segment, lang=source_lang)

        return read(paths[0]) if len(paths) == 1 else _join([read(path) for path in paths])
    if segment is not None:
        raise InputError(f"segment={segment!r} splits documents and plain text, not tables. Leave it out.")
    if len(paths) > 1:
        return _join([tables.read_table(path, known=known, sheet=sheet) for path in paths])
    if paths:
        source = paths[0]
    elif isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
        source = [{"input": item} for item in source]
    table = tables.read_table(source, known=known, sheet=sheet)
    return _last_translation_benchmark(table) if "verification_rules" in table.columns else table


def from_lines(text: str, *, name: str, read_as: str, segment: str | None, lang: str | None) -> Table:
    """One case a line, with a tab before each reference; or one case a sentence."""
    if segment not in (None, "line", "sentence"):
        raise InputError(f"segment={segment!r} does not apply to plain text. Use 'sentence', or leave it out.")
    lines = [(number, line) for number, line in enumerate(split_lines(text.lstrip("\ufeff")), 1) if line.strip()]
    records: list[tuple[int, Row]] = []
    if segment == "sentence":
        from evalkit.readers.documents import sentences

        paragraphs: list[tuple[int, list[str]]] = []
        for number, line in lines:
            if not paragraphs or sum((paragraphs[-1][0], len(paragraphs[-1][1]))) < number:
                paragraphs.append((number, []))
            paragraphs[-1][1].append(line.strip())
        for number, wrapped in paragraphs:
            records += [(number, {"input": sentence}) for sentence in sentences.split(" ".join(wrapped), lang)]
    else:
        for number, line in lines:
            source, *references = line.split("\t")
            references = [reference for reference in references if reference.strip()]
            expected = references if len(references) > 1 else references[0] if references else None
            records.append((number, {"input": source, "expected": expected}))
        if records and records[0][1] == {"input": "input", "expected": "expected"}:
            del records[0]
    return from_records(records, (), name=name, read_as=f"{read_as}, one case a {segment or 'line'}", unit="line")


def _paths(source: Any) -> Sequence[StrPath]:
    """The files that the source names. A list of other strings is a list of inputs."""
    if isinstance(source, str | os.PathLike):
        return [source]
    if not isinstance(source, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in source):
        return []
    from evalkit.readers import documents

    suffixes = {*tables.SUFFIXES, *documents.SUFFIXES, ".txt"}
    return source if all(not isinstance(item, str) or suffix_of(item) in suffixes for item in source) else []


def _join(parts: list[Table]) -> Table:
    """Several files as one table. Ids that repeat across files get their file's name in front."""
    ids = [[row.get("case_id", row.get("id")) for row in part.rows] for part in parts]
    distinct = [{str(own) for own in some} for some in ids]
    unique = len(set().union(*distinct)) == sum(map(len, distinct)) and not any(None in some for some in ids)
    for part, some in zip(parts, ids, strict=True):
        for number, (row, own) in enumerate(zip(part.rows, some, strict=True), 1):
            row.pop("id", None)
            row["case_id"] = own if unique else f"{part.name}:{number if is_blank(own) else own}"
            row.setdefault("document", part.name)
    read_as = "; ".join(dict.fromkeys(part.read_as for part in parts))
    table = from_records(enumerate(row for part in parts for row in part.rows), (), name="the files", read_as=read_as)
    table.places = [f"{part.name}, {part.where(index)}" for part in parts for index in range(len(part))]
    return table


def _last_translation_benchmark(table: Table) -> Table:
    """Its `translations` say which wording passes, so they stay out of the columns that candidates see."""
    dropped = ["translations"] if "translations" in table.columns else []
    if "linguistics" in table.columns and "tags" in table.columns:
        dropped.append("tags")  # the names of the releases that hold the item
    for name in dropped:
        table.columns.remove(name)
        table.read_as += f", without {name!r}"
        for row in table.rows:
            del row[name]
    return table
