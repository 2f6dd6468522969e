"""Finds the columns that hold a case's images, and reads their cells."""

import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

from evalkit.core.errors import InputError
from evalkit.core.image import Image, images_in, is_image, read_images
from evalkit.readers.formats.cells import as_list, is_blank, parse_json
from evalkit.readers.formats.files import split_lines
from evalkit.readers.formats.table import Row, Table, fold

_NAMED_LIKE_ONE = re.compile(r"images?(paths?|files?|urls?)?#?\d{0,4}")
_PICTURE = re.compile(r"^data:image/|\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif|svg)\b", re.IGNORECASE)


def image_columns(table: Table, taken: Collection[str]) -> list[str]:
    """Those with images in them, or named for images with paths in them. An `image` may also be a container's name."""
    found = []
    for name in table.columns:
        if name in taken:
            continue
        cells = (row[name] for row in table.rows)
        if fold(name) == "images":
            holds = any(isinstance(cell, list | dict) or re.search(r"[^\d.\s]", str(cell or "")) for cell in cells)
        elif _NAMED_LIKE_ONE.fullmatch(fold(name)):
            holds = any(map(looks_like_image, cells))
        else:
            holds = table.typed and any(_holds_image(cell) for cell in cells if isinstance(cell, list | dict))
        if holds:
            found.append(name)
    return found


def looks_like_image(cell: Any) -> bool:
    return _holds_image(cell) or bool(_PICTURE.search(str(cell)))


def _holds_image(cell: Any) -> bool:
    return any(is_image(each) or (isinstance(each, dict) and is_image(each.get("bytes"))) for each in as_list(cell))


def read_item_images(items: list[Row], folder: Path | None) -> None:
    """Puts a gold set's images under `images`, in place of their paths."""
    names = [name for name in dict.fromkeys(chain(*items)) if _NAMED_LIKE_ONE.fullmatch(fold(name))]
    for item in items:
        if not images_in(item) and (own := [name for name in names if looks_like_image(item.get(name))]):
            try:
                item["images"] = read_image_cell([cell for name in own for cell in as_list(item.pop(name))], folder)
            except InputError as error:
                raise InputError(f"In the item {item['id']!r}, {error}.") from None


def read_image_cell(cell: Any, folder: Path | None) -> list[Image] | None:
    """From an image, a list of them, its JSON, or paths one a line."""
    given = []
    for each in as_list(cell):
        if isinstance(each, str) and re.match(r"""\s*\[\s*["'{\]]""", each):
            given += as_list(parse_json(each))
        elif isinstance(each, str):
            given += [line.strip() for line in split_lines(each)]
        else:
            given.append(each)
    return read_images([each for each in given if not is_blank(each)], folder) or None
