"""What a dataset's source holds, as a table whose rows are not yet checked."""

import io
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath, expanded
from evalkit.readers.case_images import image_columns
from evalkit.readers.formats.any_format import TABLE_SUFFIXES, read_table
from evalkit.readers.formats.cells import is_blank
from evalkit.readers.formats.delimited import read_delimited
from evalkit.readers.formats.files import decode, open_bytes, read_bytes, split_lines, suffix_of, without_fence
from evalkit.readers.formats.json_yaml import YAML_SUFFIXES, from_document, load_document
from evalkit.readers.formats.table import Row, Table, count_known, from_records
lazy from evalkit.readers import documents, promptfoo
lazy from evalkit.readers.documents.segment import split_sentences


@dataclass(frozen=True, kw_only=True)
class SourceReader:
    """Reads any source under the options that the user gave."""

    known: Collection[str]
    input_chosen: bool
    source_lang: str | None
    target_lang: str | None
    segment: str | None
    sheet: str | int | None
    judge: str | None

    def read(self, source: Any) -> Table:
        if paths := _paths(source):
            parts = [self._file(Path(path)) for path in paths]
            return parts[0] if len(parts) == 1 else _join(parts)
        if isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
            source = [{"input": item} for item in source]
        return self._table(source, None)

    def _file(self, path: Path) -> Table:
        suffix = suffix_of(path)
        if suffix in (".txt", ".text"):
            text, encoding = decode(read_bytes(path), path.name)
            return self.read_lines(text, path.name, f"{encoding} text")
        if suffix in TABLE_SUFFIXES:
            table = self._table(path, path)
            table.folder = expanded(path).parent
            return table
        if suffix in documents.SUFFIXES:
            document = documents.load(path, self.source_lang, self.target_lang)
            rows = documents.read_document(document, self.segment)
            table = from_records(enumerate(rows, 1), (), name=path.name, read_as="a document", unit="segment")
            if suffix in documents.WRITABLE:
                table.files = [(document.name, document.data)]
            return table
        formats = " ".join([*TABLE_SUFFIXES, ".txt", *sorted(documents.SUFFIXES)])
        open_bytes(path).close()  # a missing file is the likelier fault
        raise InputError(f"The name {path.name!r} does not tell a format that is read. End it in one of: {formats}")

    def _table(self, source: Any, path: Path | None) -> Table:
        if self.segment is not None:
            raise InputError(f"segment={self.segment!r} splits documents and plain text, not tables. Leave it out.")
        suite = partial(
            promptfoo.read_suite, known=self.known, path=path, judge=self.judge, input_chosen=self.input_chosen
        )
        if path and (suffix_of(path) in YAML_SUFFIXES or path.name.lower() == "promptfooconfig.json"):
            document = load_document(path)
            if promptfoo.is_suite(document):
                return suite(document)
            table = from_document(document, self.known, name=path.name, read_as="YAML")
        else:
            table = read_table(source, known=self.known, sheet=self.sheet)
        if promptfoo.holds_tests(table):
            whole = load_document(path) if path and suffix_of(path) == ".json" else None
            return suite(whole if isinstance(whole, dict) and promptfoo.is_suite(whole) else {"tests": table.rows})
        return _last_translation_benchmark(table) if "verification_rules" in table.columns else table

    def read_lines(self, text: str, name: str, read_as: str) -> Table:
        """One case a line, with a tab before each reference; or one case a sentence; or a table, if it has a header."""
        if self.segment not in (None, "line", "sentence"):
            raise InputError(f"segment={self.segment!r} does not apply to plain text. Use 'sentence', or leave it out.")
        text = without_fence(text.lstrip("\ufeff"), name)
        lines = [(number, line) for number, line in enumerate(split_lines(text), 1) if line.strip()]
        records: list[tuple[int, Row]] = []
        if self.segment == "sentence":
            paragraphs: list[tuple[int, list[str]]] = []
            for number, line in lines:
                if not paragraphs or paragraphs[-1][0] + len(paragraphs[-1][1]) < number:
                    paragraphs.append((number, []))
                paragraphs[-1][1].append(line.strip())
            for number, wrapped in paragraphs:
                records += [(number, {"input": one}) for one in split_sentences(" ".join(wrapped), self.source_lang)]
        elif self._has_header([line for _, line in lines]):
            return read_delimited(
                io.StringIO(text, newline=""), self.known, name=name, read_as=read_as, tabs_first=True
            )
        else:
            for number, line in lines:
                source, *references = line.split("\t")
                references = [reference for reference in references if reference.strip()]
                expected = references[0] if len(references) == 1 else references or None
                records.append((number, {"input": source, "expected": expected}))
        read_as += f", one case a {self.segment or 'line'}"
        return from_records(records, (), name=name, read_as=read_as, unit="line")

    def _has_header(self, lines: list[str]) -> bool:
        """What a spreadsheet copies has tabs, perhaps under a title. Commas count in the top line alone."""
        tabbed = next((line.split("\t") for line in lines if "\t" in line), None)
        names = tabbed or [name.strip('" ') for line in lines[:1] for name in re.split("[,;]", line)]
        return count_known(names, self.known) > 1


def _paths(source: Any) -> Sequence[FilePath]:
    """The files that the source names. A list of other strings is a list of inputs."""
    if isinstance(source, str | os.PathLike):
        return [source]
    if not isinstance(source, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in source):
        return []
    suffixes = {*TABLE_SUFFIXES, *documents.SUFFIXES, ".txt"}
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
    if len({part.folder for part in parts}) > 1 and image_columns(table, ()):
        raise InputError("Files whose cases have images must be in one folder, from which their paths start.")
    table.folder = parts[0].folder
    table.files = [file for part in parts for file in part.files]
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
