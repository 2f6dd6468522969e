"""Files frozen with a dataset or a gold set. Each content is kept once, and goes with the last that has it."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evalkit.core.image import Image, images_in
from evalkit.store.database import Row, Store


class FrozenFile(NamedTuple):
    name: str
    hash: str


def freeze(store: Store, dataset: int, files: Sequence[tuple[str, bytes]]) -> None:
    """Keeps each content under its name, in place of what the dataset had under that name."""
    if not files:
        return
    with store.writing() as connection:
        names = [(dataset, name) for name, _ in files]
        connection.executemany("DELETE FROM dataset_files WHERE dataset = ? AND name = ?", names)
        keep(connection, dataset, files)


def keep(connection: sqlite3.Connection, dataset: int, files: Iterable[tuple[str, bytes]]) -> None:
    for name, content in files:
        digest = hashlib.sha256(content).hexdigest()
        connection.execute("INSERT OR IGNORE INTO files (hash, content) VALUES (?, ?)", (digest, content))
        connection.execute("INSERT OR IGNORE INTO dataset_files VALUES (?, ?, ?)", (dataset, name, digest))


def of_dataset(store: Store, dataset: int) -> list[FrozenFile]:
    rows = store.tuples("SELECT name, hash FROM dataset_files WHERE dataset = ? ORDER BY name", dataset)
    return [FrozenFile(*row) for row in rows]


def content(store: Store, digest: str) -> bytes:
    return bytes(store.tuples("SELECT content FROM files WHERE hash = ?", digest)[0][0])


def _holders(case: Row) -> list[Row]:
    """What may have images: the case itself, and the messages of its input."""
    messages = case["input"] if isinstance(case.get("input"), list) else []
    return [case, *(message for message in messages if isinstance(message, dict))]


def _images(cases: Iterable[Row]) -> dict[str, Image]:
    return {image["sha256"]: image for case in cases for holder in _holders(case) for image in images_in(holder)}


def image_files(cases: Iterable[Row]) -> Iterator[tuple[str, bytes]]:
    """Each image of the cases once, to `keep`. Its name is its hash."""
    return ((digest, image.content) for digest, image in _images(cases).items())


def keep_gold_images(connection: sqlite3.Connection, gold: int, items: Iterable[Row]) -> None:
    for digest, image in _images(items).items():
        if isinstance(image, Image):  # an exported item has only the hash, of a file that the lab may hold
            connection.execute("INSERT OR IGNORE INTO files (hash, content) VALUES (?, ?)", (digest, image.content))
        connection.execute("INSERT OR IGNORE INTO gold_files (hash, gold) VALUES (?, ?)", (digest, gold))


def attach_images(store: Store, case: Row) -> None:
    """Lets the images of a stored case read their bytes."""
    for holder in _holders(case):
        if images := images_in(holder):
            holder["images"] = [Image(image, partial(content, store, image["sha256"])) for image in images]


def attach_kept_images(store: Store, item: Row) -> bool:
    """The same for a gold set's item. False if the lab lacks any."""
    if not all(has(store, digest) for digest in _images([item])):
        return False
    attach_images(store, item)
    return True


def has(store: Store, digest: str) -> bool:
    return bool(store.tuples("SELECT 1 FROM files WHERE hash = ?", digest))
