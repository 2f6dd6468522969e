"""The one table reader: any file or frame in, a Table out."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

lazy from pyarrow.parquet import ParquetFile

from evalkit.core.errors import EvalkitError, InputError
from evalkit.core.files import FilePath
from evalkit.readers.formats.delimited import read_delimited
from evalkit.readers.formats.excel import read_excel
from evalkit.readers.formats.files import open_bytes, open_text, suffix_of
from evalkit.readers.formats.json_yaml import YAML_SUFFIXES, from_document, load_document, read_json
from evalkit.readers.formats.table import Table, fold, from_records

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *JSON_SUFFIXES, *YAML_SUFFIXES, ".xlsx", ".xlsm", ".parquet")


def read_table(source: Any, *, known: Collection[str] = (), sheet: str | int | None = None) -> Table:
    """Read a file, a frame (pandas, polars, Arrow, Hugging Face) or a list of dicts.

    `known` is the column names that the caller understands. They locate the header and the sheet, match in any case
    and spacing, and come back in the caller's spelling.
    """
    if isinstance(source, str | os.PathLike):
        return _read_file(source, known, sheet)
    if sheet is not None:
        raise InputError(f"sheet={sheet!r} is for Excel files only. Leave it out.")
    kind = type(source).__name__
    if kind in ("DatasetDict", "IterableDatasetDict"):
        raise InputError(f"The dataset has the splits {', '.join(map(repr, source))}. Give one, as data['test'].")
    if hasattr(source, "itertuples"):
        return _from_pandas(source, known)
    if isinstance(source, Mapping):
        return from_document(source, known, name="the dict", read_as="a dict")
    for conversion in ("to_dicts", "to_pylist", "to_list"):  # polars, Arrow, Hugging Face
        if hasattr(source, conversion):
            source = getattr(source, conversion)()
            break
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"A value of type {kind} is not a table. Give a path, a DataFrame or a list of dicts.")
    return from_records(enumerate(source, 1), known, name=f"the {kind}", read_as=f"a {kind}")


def _read_file(path: FilePath, known: Collection[str], sheet: str | int | None) -> Table:
    name, suffix = Path(path).name, suffix_of(path)
    with open_bytes(path) as binary:
        magic = binary.read(4)
        binary.seek(0)
        if magic == b"\xd0\xcf\x11\xe0" or suffix in (".ods", ".numbers", ".xlsb", ".zip"):
            raise InputError(f"{name} is in a format that is not read, or has a password. Save it as .xlsx or .csv.")
        try:
            if magic == b"PK\x03\x04":
                return read_excel(binary, known, name=name, sheet=sheet)
            if sheet is not None:
                raise InputError(f"sheet={sheet!r} is for Excel files, and {name} is not one. Leave it out.")
            if suffix == ".parquet":
                return from_records(enumerate(_parquet_rows(binary), 1), known, name=name, read_as="Parquet")
        except EvalkitError, MemoryError:
            raise
        except Exception as error:  # these libraries report a damaged file through a dozen exception types
            raise InputError(f"{name} is damaged or is not a table ({error}). Save it again.") from error
    if suffix in YAML_SUFFIXES:
        return from_document(load_document(path), known, name=name, read_as="YAML")
    with open_text(path) as stream:
        if suffix in JSON_SUFFIXES or (suffix not in TABLE_SUFFIXES and magic[:1] in (b"{", b"[")):
            return read_json(stream, known, name=name)
        return read_delimited(stream, known, name=name, read_as=f"{stream.encoding} text", tabs_first=suffix != ".csv")


def _from_pandas(frame: Any, known: Collection[str]) -> Table:
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"the DataFrame has more than one column named {twice!r}. Rename or remove one.")
    names = list(frame.columns)
    cells = zip(*(column.tolist() for _, column in frame.items()), strict=True)
    records = (dict(zip(names, row, strict=False)) for row in cells)
    return from_records(enumerate(records, 1), known, name="the DataFrame", read_as="a DataFrame")


def _parquet_rows(stream: Any) -> Iterator[dict[str, Any]]:
    file = ParquetFile(stream)
    columns = [column for column in file.schema_arrow.names if not fold(column).startswith("__indexlevel")]
    for batch in file.iter_batches(batch_size=1024, columns=columns):
        yield from batch.to_pylist()
