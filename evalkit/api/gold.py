"""What people label, as users hold it: a stored gold set, and the random sample of a run that corrects its judge."""

import os
import sqlite3
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from evalkit.agreement.labelling import Labelling, blind_id, shown_id
from evalkit.agreement.samples import Scale, draw_outputs
from evalkit.core.errors import InputError
from evalkit.core.files import FilePath, expanded
from evalkit.core.spec import check_text, takes_known_options
from evalkit.display.plots import draw
from evalkit.display.view import View
from evalkit.engine.results import StoredRun
from evalkit.readers.case_images import read_item_images
from evalkit.readers.formats.cells import brief
from evalkit.readers.gold import COLUMNS, as_draft, as_ratings, judgement_of, read_outputs, rows_of
from evalkit.reports.judgements import gold_plots, gold_report
from evalkit.store import files, labels
from evalkit.store.database import Row, Store
from evalkit.store.labels import Judgements


class GoldSet(Labelling):
    """One version of a named set of outputs, with what people made of them: the answer key for measuring a checker.

    It comes from `lab.add_gold` or `lab.get_gold`. A draft takes labels, and a sealed one never changes.
    Its `images`, by path or as bytes, are copied into the lab.
    A draft with a `system` column is shuffled for labelling, and ids made from a system's name are replaced.

    Attributes:
        id: Its number in the lab.
        name: The name that its versions share.
        version: Which of them it is, from 1.
        read_as: How its source was read.

    Example:
        draft = lab.add_gold("mine", [{"id": "a", "input": "Danke", "output": "Thanks"}], draft=True)
        draft.label("a", label="pass")
        draft.seal().ratings
    """

    def __init__(self, store: Store, key: GoldSet | str | int, version: int | None = None) -> None:
        if isinstance(key, GoldSet):
            if key._store.path != store.path:
                raise InputError(f"The gold set {key.name!r} belongs to another lab. Copy it here with add_gold.")
            key = key.id
        row = labels.find_gold(store, key, version)
        self._store = store
        self.id: int = row["id"]
        self.name: str = row["name"]
        self.version: int = row["version"]
        self.read_as: str = row["read_as"]
        self._key = f"gold {self.id}"

    @property
    def hash(self) -> str | None:
        """The hash of the outputs and their judgements. A draft has none."""
        found: str | None = labels.find_gold(self._store, self.id)["hash"]
        return found

    @property
    def sealed(self) -> bool:
        """Whether it is final. Until then it is a draft."""
        return self.hash is not None

    @property
    def read_only(self) -> bool:
        """Whether it refuses labels, because it is sealed or its lab is read-only."""
        return self._store.read_only or self.sealed

    @property
    def ratings(self) -> pd.DataFrame:
        """One row for each output and rater, with those of these columns that it has, and then its source's others.

        Columns:
            id: The output.
            rater: Who judged it.
            system, case_id, document: What made the output, and for which source.
            input, output, expected: The texts.
            other_output: The second output of a pair.
            score: Higher is better.
            label: A word, such as pass or fail, or which output of a pair is better.
            serious: Whether it has a serious error.
            errors: Its marks, each with `start end side category severity`.
            rule_labels: A pass or fail for each of its rules, by id.
        """
        frame = pd.DataFrame(self.to_dicts())
        usual = [column for column in COLUMNS if column in frame]
        return frame[[*usual, *frame.columns.drop(usual)]]

    def to_dicts(self) -> list[Row]:
        """The ratings as plain records. Through this, a gold set can stand wherever a table is read."""
        rows = labels.ratings(self._store, self.id)
        return rows if self.sealed else _without_vacancies(rows)

    @takes_known_options
    def seal(self, *, drop_unlabelled: bool = False) -> GoldSet:
        """Ends the draft, and gives it back. From then on the lab refuses any change to it.

        Args:
            drop_unlabelled: Leave out the items that have no label. Otherwise they are an error.
        """
        if self.sealed:
            return self
        read = labels.ratings(self._store, self.id)
        rows = _without_vacancies(read)
        judged = [row for row in rows if judgement_of(row)]
        waiting = [row["id"] for row in rows if not judgement_of(row)]
        if not judged or (waiting and not drop_unlabelled):
            raise InputError(
                f"{len(waiting):,} of the {len(self):,} items of {self.name!r} have no label: {brief(waiting)}. "
                f"Label them{', or give drop_unlabelled=True' if judged else ''}."
            )
        labels.seal(self._store, self.id, read, rows_of(as_ratings(judged)))
        vars(self).pop("_rows", None)
        return self

    @takes_known_options
    def plot(self, kind: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plots the judgements, with 95% intervals.

        Args:
            kind: `"scores"`, the mean of each system, or `"labels"`, the share of each label.
            ax: The axes to draw on, in place of a new figure.
        """
        return draw(gold_plots(self.name, self.to_dicts()), kind, ax)

    def report(self, path: FilePath) -> Path:
        """Writes one self-contained HTML file with every judged output.

        Args:
            path: Where to write it. The name ends in `.html`.
        """
        return gold_report(self._view(), self.name, self.hash, self.to_dicts()).write(path)

    @cached_property
    def _rows(self) -> dict[str, Row]:  # type: ignore[override]
        """Each item's first row, by the id that people see."""
        rows: dict[str, Row] = {}
        for row in labels.ratings(self._store, self.id):
            rows.setdefault(shown_id(row), row | {"id": shown_id(row), "stored_id": row["id"]})
        if any("system" in row for row in rows.values()):  # files list one system's outputs together
            return dict(sorted(rows.items(), key=lambda pair: blind_id(pair[0])))
        return rows

    def _write(self, connection: sqlite3.Connection, judgements: Judgements) -> None:
        if self.sealed:
            raise InputError(
                f"Version {self.version} of the gold set {self.name!r} is sealed. A correction is a new version: "
                f"lab.add_gold({self.name!r}, gold, draft=True)."
            )
        stored = {(self._rows[item]["stored_id"], rater): judged for (item, rater), judged in judgements.items()}
        labels.label_gold(connection, self.id, stored)

    def _view(self) -> View:
        ratings, digest = self.ratings, self.hash
        facts = {"version": str(self.version), "labelled": f"{len(self.labelled):,} of {len(self):,} outputs"}
        facts |= {f"{column}s": str(ratings[column].nunique()) for column in ("system", "rater") if column in ratings}
        if not digest:
            return View(f"Gold set {self.name}", "draft", facts, self._tables_so_far())
        shown = ratings.head().filter(["id", "input", "output", "other_output", "score", "label", "serious"])
        notes = [f"Read as {self.read_as}."]
        return View(f"Gold set {self.name}", "sealed", facts | {"hash": digest[:12]}, {"First items": shown}, notes)


class Sample(Labelling):
    """Every candidate's output for some random cases of a run, to label blind. A label stays with its output.

    Example:
        sample = run.sample_for_labels(60)
        ek.labeller(sample)  # or sample.write_sheet("labels.xlsx"), and later sample.read_sheet("labels.xlsx")
        run.compare("baseline", labels=sample.labels)
    """

    _scale: Scale

    def __init__(self, run: StoredRun, n: int, seed: int) -> None:
        self._store, self._run, self._key = run.store, run.id, f"run {run.id}"
        self._rows = {row["id"]: row for row in draw_outputs(run, n, seed)}
        self._scale = Scale.of(run)

    @property
    def labels(self) -> pd.DataFrame:
        """A row for each label, as `compare(labels=)` takes them. Deleting the run deletes them.

        A label that does not fit the primary grader's scale is refused. Errors need one that ends at 0, as `Mqm`'s
        does; on any other, add a score, or mark them in `lab.add_gold(name, sample, draft=True)`.

        Columns:
            candidate, case_id: Whose output it is, and for which case.
            score: On the primary grader's scale. A pass or fail is an end of it, and errors are a negated MQM penalty.
            rater: Who gave it, if anyone gave a name.
        """
        judged = sorted(filter(judgement_of, self.to_dicts()), key=lambda row: row["id"])
        rows = [(row["system"], row["case_id"], self._scale.score(row), row.get("rater")) for row in judged]
        frame = pd.DataFrame(rows, columns=["candidate", "case_id", "score", "rater"]).astype({"score": float})
        return frame if frame["rater"].notna().any() else frame.drop(columns="rater")

    def to_dicts(self) -> list[Row]:
        """A plain record for each item and rater, with any judgement. It is not blind: `system` is the candidate."""
        saved = labels.of_run(self._store, self._run)
        return [row | judged for item, row in self._rows.items() for judged in saved.get(item, [{}])]

    def _write(self, connection: sqlite3.Connection, judgements: Judgements) -> None:
        labels.label_run(connection, self._run, judgements)

    def _view(self) -> View:
        cases = {row["case_id"] for row in self._rows.values()}
        facts = {"cases": f"{len(cases):,}", "labelled": f"{len(self.labelled):,} of {len(self):,} outputs"}
        facts["scores"] = str(self._scale)
        return View(f"Blind sample of run {self._run}", "", facts, self._tables_so_far())


def _without_vacancies(rows: list[Row]) -> list[Row]:
    """A draft's judgements, item by item, and one row for each item that has none."""
    items: dict[str, list[Row]] = {}
    for row in rows:
        items.setdefault(row["id"], []).append(row)
    return [row for own in items.values() for row in list(filter(judgement_of, own)) or own[:1]]


def add_gold(store: Store, name: str, source: Any, *, draft: bool, sheet: str | int | None) -> GoldSet:
    store.require_writable()
    check_text("A gold set's name", name)
    if isinstance(source, Sample):
        source = [row for row in source.to_dicts() if draft or judgement_of(row)]
    if isinstance(source, GoldSet):
        frame, read_as, corrects = as_ratings(source.to_dicts()), "a GoldSet", source.id
    else:
        frame = read_outputs(source, sheet, draft=draft)
        read_as, corrects = frame.attrs["read_as"], None
    rows = rows_of(as_draft(frame) if draft else frame)
    if isinstance(source, GoldSet):  # perhaps another lab's
        for row in rows:
            files.attach_kept_images(source._store, row)
    read_item_images(rows, expanded(source).parent if isinstance(source, str | os.PathLike) else None)
    if not draft and not any(map(judgement_of, rows)):
        raise InputError(
            f"No item of {name!r} has a score, a label or errors; a grader's results do not count. "
            "To label them here, give draft=True."
        )
    return GoldSet(store, labels.add_gold(store, name, rows, read_as, draft=draft, corrects=corrects))
