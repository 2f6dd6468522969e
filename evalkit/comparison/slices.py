"""Slices of the cases, and the losses in them that a mean hides."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from evalkit.comparison.options import Options
from evalkit.comparison.paired import Measure, Pairing
from evalkit.comparison.score_grid import ResultsTable, as_text
from evalkit.core.errors import InputError
from evalkit.readers.hidden import HIDDEN
from evalkit.stats.difference import Codes

SMALLEST_SLICE = 3
"""Fewer cases can show nothing, so they take no share of the error."""
MOST_CATEGORIES = 200

_FIGURES = [field.name for field in fields(Measure) if field.name != "measure"]
NOT_CATEGORIES = {"case_id", "input", "weight", "grader", "rules", "choices", HIDDEN}
_OF_RESULTS = "candidate repeat score passed status reason output cost list_cost latency_s finish_reason detail".split()


@dataclass(frozen=True, eq=False)
class Slice:
    """The positions of the cases that have one value in one column."""

    column: str
    value: Hashable
    cases: Codes
    guarded: bool = False

    def __str__(self) -> str:
        return f"{self.column} = {'(blank)' if pd.isna(np.array(self.value)) else as_text(self.value)[:60]}"

    def of(self, pairing: Pairing, tests: int) -> Pairing | None:
        chosen = np.flatnonzero(np.isin(pairing.cases, self.cases, kind="table"))
        return pairing.within(chosen, tests) if len(chosen) else None


@dataclass(frozen=True)
class Loss:
    """A slice on which a challenger is shown worse. It `blocks` promotion if it is guarded and beyond the margin."""

    slice: Slice
    measure: Measure
    blocks: bool


def slices_of(results: ResultsTable, column: str, *, guarded: bool = False) -> list[Slice]:
    """A case with a list of values is in each of their slices, and cases without one make a slice of their own."""
    values = results.column(column).explode().rename("value").reset_index()
    try:
        groups = values.drop_duplicates().groupby("value", dropna=False, sort=False)["index"]
    except TypeError:
        raise InputError(f"The column {column!r} must hold words or numbers, or lists of them, to slice by.") from None
    return [Slice(column, value, cases.to_numpy(), guarded) for value, cases in groups]


def watched(results: ResultsTable, guarded: Collection[str]) -> list[Slice]:
    """The slices of the guarded columns, and of every other that holds categories, as the references may."""
    found = [each for column in guarded for each in slices_of(results, column, guarded=True)]
    columns = results.frame.columns.difference(_OF_RESULTS) if results.dataset is None else results.dataset.columns
    for column in columns:
        # A column with a candidate's name holds its recorded outputs, and slicing by those would favour one side.
        if column not in (*guarded, *NOT_CATEGORIES, *results.candidates):
            with suppress(InputError, TypeError):  # it describes outputs, or holds structures
                if 1 < results.column(column).explode().nunique(dropna=False) <= MOST_CATEGORIES:
                    found += slices_of(results, column)
    return [each for each in found if len(each.cases) >= SMALLEST_SLICE]


def losses(pairing: Pairing, slices: Sequence[Slice], options: Options) -> list[Loss]:
    """The worst come first. Guarded slices share a tail of their own, so that other columns cannot weaken a guard."""
    guarded = sum(each.guarded for each in slices)
    found = []
    for each in slices:
        part = each.of(pairing, guarded if each.guarded else len(slices) - guarded)
        if part is None or not part.difference.t(0.0) < -part.difference.critical(part.tail):
            continue
        measure = part.measure(options.confidence)
        if measure.shown == "worse" and measure.low <= options.margin:
            found.append(Loss(each, measure, each.guarded and measure.high < options.margin))
    return sorted(found, key=lambda loss: (not loss.blocks, loss.measure.high))


def by_column(results: ResultsTable, pairings: Mapping[str, Pairing], column: str, confidence: float) -> pd.DataFrame:
    slices, table = slices_of(results, column), []
    for name, pairing in pairings.items():
        for each in slices:
            if part := each.of(pairing, len(slices)):
                measure = part.measure(confidence)
                table.append([name, each.value, *(getattr(measure, figure) for figure in _FIGURES)])
    return pd.DataFrame(table, columns=["candidate", column, *_FIGURES])
