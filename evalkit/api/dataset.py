"""A stored dataset, as users hold it."""

from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.core.case import Case
from evalkit.core.errors import InputError, not_found
from evalkit.core.image import images_in
from evalkit.core.spec import check_number
from evalkit.decisions.split import held_back
from evalkit.display.format import text_of, transcript
from evalkit.display.transcript import Transcript
from evalkit.display.view import Displayed, View
from evalkit.store import datasets
from evalkit.store.database import Store


class Dataset(Displayed):
    """One frozen version of a named set of cases.

    Attributes:
        id, name, version, hash: What identifies it. The hash is of its content.
        columns, read_as: Its columns, and how its source was understood.
    """

    def __init__(self, store: Store, key: Any) -> None:
        if isinstance(key, Dataset):  # perhaps another lab's, where ids mean other things
            same = [each for each in datasets.versions(store, key.name) if each.hash == key.hash]
            if not same:
                raise not_found("dataset", f"{key.name}, version {key.version}", datasets.listing(store)["name"])
            key = same[0].id
        row = datasets.record(store, key)
        self._store = store
        self.id: int = row.id
        self.name: str = row.name
        self.version: int = row.version
        self.hash: str = row.hash
        self.columns: list[str] = row.columns
        self.read_as: str = row.read_as
        self._size: int = row.size

    def __len__(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and (self.name, self.hash) == (other.name, other.hash)

    def __hash__(self) -> int:
        return hash(self.hash)

    @property
    def cases(self) -> pd.DataFrame:
        """Every case, with its `case_id`, its `input` and the other columns.

        `to_csv` turns a list or dict in `expected` into text. `to_json(orient="records")` keeps it.
        """
        return self.head(-1)

    def head(self, n: int = 5) -> pd.DataFrame:
        """The first `n` cases."""
        return pd.DataFrame(datasets.cases(self._store, self.id, n), columns=self.columns)

    def split(self, test: float = 0.5, *, seed: int = 0) -> tuple[Dataset, Dataset]:
        """Stores two datasets, "NAME/dev" to tune on and "NAME/test" to confirm on, and gives both.

        Cases with the same input stay on one side, as does each of several documents. Content decides the side, so a
        case keeps it when others are added, and the sizes are approximate. Documents that share an input stay
        together, and go to "test" only if each would alone, so a new case can move one to "dev" but none to "test".
        A dataset that is all one document is split by its inputs. The halves hold the same texts as NAME, so it can
        be deleted only after them.

        Args:
            test: The share to hold back.
            seed: Another gives another split.

        Example:
            dev, test = dataset.split()
        """
        self._store.require_writable()
        check_number("test", test, 0.01, 0.99)
        check_number("seed", seed, 0, 2**32 - 1, whole=True)
        if not self.name:
            raise InputError("These cases belong to one run. Store them with lab.add_dataset, and split that.")
        cases = datasets.load(self._store, self.id)
        held = held_back(cases, test, seed)
        if all(held) or not any(held):
            raise InputError(
                f"Every case of {self.name!r} fell on one side, since duplicates and documents stay together. "
                "Add other cases, or give another test= or seed=."
            )

        def half(side: str, is_test: bool) -> Dataset:
            rows = [dict(case) for case, is_held in zip(cases, held, strict=True) if is_held == is_test]
            origin = f"the {side} half of {self.name!r}, version {self.version}, with test={test:g} and seed={seed}"
            return Dataset(self._store, datasets.add(self._store, f"{self.name}/{side}", rows, origin))

        return half("dev", is_test=False), half("test", is_test=True)

    def _view(self) -> View:
        kind = "Rules gold set" if "rules" in self.columns else "Suite" if "grader" in self.columns else "Dataset"
        facts = {"id": str(self.id), "version": str(self.version), "cases": f"{len(self):,}", "hash": self.hash[:12]}
        rows = datasets.cases(self._store, self.id, 5)
        first = pd.DataFrame(rows, columns=self.columns, dtype=object).map(text_of)
        first["input"] = [transcript(row["input"]) for row in rows]
        if any(map(images_in, rows)):
            first["images"] = [len(images_in(row)) for row in rows]
        opening = Transcript.of_input(Case(rows[0]))
        whole = {f"Case {rows[0]['case_id']}": opening} if opening else {}
        notes = [f"Read as {self.read_as}."]
        return View(f"{kind} {self.name}", "", facts, {"First cases": first}, notes, transcripts=whole)


def bundled_folder(name: str) -> Path:
    """`datasets` or `notebooks`: inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "files" / name if (package / "files").is_dir() else package.parent / name


def bundled(name: str) -> Path:
    """The path of a dataset that comes with evalkit. An unknown `name` raises an error that lists them all."""
    paths = {path.stem: path for path in sorted(bundled_folder("datasets").iterdir()) if path.stem != "README"}
    if name not in paths:
        raise not_found("bundled dataset", name, paths)
    return paths[name]
