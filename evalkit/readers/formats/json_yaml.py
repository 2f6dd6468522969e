"""JSON, JSON Lines and YAML."""

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

lazy import yaml

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath
from evalkit.readers.formats.cells import JSON_DECODER, MOST_DEPTH, TOO_DEEP, RepeatedKey, as_list, plain, unique_keys
from evalkit.readers.formats.files import open_text, read_text, suffix_of, without_fence
from evalkit.readers.formats.table import Table, count_known, from_records

YAML_SUFFIXES = (".yaml", ".yml")
MOST_YAML_VALUES = 5_000_000


def json_values(stream: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    """Each line's number and value; or the one value of a file that is not JSON Lines."""
    first = True
    for number, line in enumerate(stream, 1):
        if line.isspace():
            continue
        try:
            try:
                yield number, JSON_DECODER.decode(line.lstrip("\ufeff"))
            except json.JSONDecodeError as error:
                if not first:
                    raise json.JSONDecodeError(error.msg, line.rstrip(), min(error.pos, len(line.rstrip()))) from None
                # Laid out over several lines, so perhaps typed by hand.
                whole = line.lstrip("\ufeff") + stream.read()
                yield number, JSON_DECODER.decode(whole)
        except json.JSONDecodeError as error:
            place = f"line {number + error.lineno - 1}, column {error.colno}"
            raise InputError(f"{name} is not valid JSON at {place}: {error.msg}. Mend it there.") from None
        except RecursionError:
            raise InputError(f"{name}, line {number}: {TOO_DEEP}.") from None
        except RepeatedKey as error:
            raise InputError(f"{name}, in the JSON from line {number}: {error}.") from None
        except UnicodeError, InputError:
            raise
        except ValueError:
            raise InputError(f"{name}, line {number}: a number has too many digits. Put it in quotes.") from None
        first = False


def read_json(stream: TextIO, known: Collection[str], *, name: str) -> Table:
    values = json_values(stream, name)
    head = list(islice(values, 2))
    if len(head) == 1:
        return from_document(head[0][1], known, name=name, read_as=f"{stream.encoding} JSON")
    return from_records(chain(head, values), known, name=name, read_as=f"{stream.encoding} JSON Lines", unit="line")


def from_document(value: Any, known: Collection[str], *, name: str, read_as: str) -> Table:
    """The records in a list, in a wrapper like {"items": [...]}, in a dict of columns, or in a dict by id."""
    if isinstance(value, Mapping) and value:
        familiar = count_known(map(str, value), known)
        inner = [
            key
            for key, items in value.items()
            if isinstance(items, list) and items and isinstance(items[0], Mapping)
            if not count_known([str(key)], known) and count_known(map(str, items[0]), known) >= familiar
        ]
        if len(inner) > 1:
            raise InputError(f"{name} holds several lists of rows: {', '.join(map(repr, inner))}. Keep one.")
        if inner:
            value, read_as = value[inner[0]], f"{read_as}, the list under {inner[0]!r}"
        elif all(isinstance(column, list) for column in value.values()) and not _is_chat(value):
            if len({len(column) for column in value.values()}) > 1:
                raise InputError(f"The columns of {name} differ in length. Give each a value for every row.")
            value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
        elif all(isinstance(item, Mapping) for item in value.values()):
            if familiar:  # what DataFrame.to_json writes
                labels = dict.fromkeys(chain.from_iterable(value.values()))
                value = [{column: cells.get(label) for column, cells in value.items()} for label in labels]
            else:
                value = [{"id": key, **item} for key, item in value.items()]
    return from_records(enumerate(as_list(value), 1), known, name=name, read_as=read_as, unit="item")


def _is_chat(record: Mapping[Any, list[Any]]) -> bool:
    return any(items and isinstance(items[0], Mapping) and "role" in items[0] for items in record.values())


def load_document(path: FilePath) -> Any:
    """What a JSON or YAML file holds; for JSON Lines, the list of its lines."""
    name = Path(path).name
    if suffix_of(path) in YAML_SUFFIXES:
        return _load_yaml(path, name)
    with open_text(path) as stream:
        values = [value for _, value in json_values(stream, name)]
    return values[0] if len(values) == 1 else values


def _load_yaml(path: FilePath, name: str) -> Any:
    """Plain values under YAML 1.2's rules, so that `No`, `0042` and `1:30` stay text. No tag builds an object."""
    sizes: dict[int, int] = {}

    def size(node: Any) -> int:
        """How many values the node stands for. Through aliases a few lines can stand for billions."""
        if id(node) not in sizes:
            inside = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[id(node)] = 1 if isinstance(node, yaml.ScalarNode) else 1 + sum(map(size, inside))
        return sizes[id(node)]

    def build(node: Any, depth: int) -> Any:
        if depth > MOST_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _yaml_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        fields = unique_keys([(str(key.value), build(item, depth + 1)) for key, item in node.value])
        for defaults in as_list(fields.pop("<<", None)):
            fields = {**defaults, **fields} if isinstance(defaults, dict) else fields
        return fields

    text = without_fence(read_text(path), name)
    try:
        root = yaml.compose(text, yaml.BaseLoader)  # the C parser crashes on deep nesting
        if root is not None and size(root) > MOST_YAML_VALUES:
            raise InputError(f"{name} expands to more than the limit of {MOST_YAML_VALUES:,} values. Split it.")
        return None if root is None else build(root, 0)
    except RepeatedKey as error:
        raise InputError(f"{name}: {error}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML. Mend it: {error}") from None
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}.") from None


def _yaml_scalar(text: str) -> Any:
    """A number, boolean or null only if writing it back gives the same text."""
    try:
        value = plain(json.loads(text))
    except ValueError:
        return None if text in ("", "~") else text
    return value if json.dumps(value) == text else text
