"""A long table of results from anywhere, checked and turned into a grid of candidates by cases for each grader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from evalkit.comparison.options import Options
from evalkit.core.errors import InputError, not_found
from evalkit.core.grade import says_ungradable
from evalkit.core.status import ERRORS, EXEMPT, GRADER_ERROR, NOT_RUN, SCORED
from evalkit.stats.difference import Codes, Floats, Mask
from evalkit.stats.gate import CorpusScore
from evalkit.stats.means import CaseMeans, Range, average_repeats, range_of

_OF_OUTPUTS = (
    "candidate repeat grader status score passed reason output cost list_cost latency_s lower_is_better".split()
)

_KEY = ("candidate", "case_id", "repeat", "grader")


def _as_frame(table: Any, what: str, needed: Sequence[str] = ("candidate", "case_id", "score")) -> pd.DataFrame:
    """A copy of `table` whose columns include those `needed`, even if they were in its index."""
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The {what} must be a DataFrame with {', '.join(needed)}, not a {type(table).__name__}.")
    levels = [name for name in frame.index.names if name in _KEY and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    if frame.columns.has_duplicates:
        raise InputError(f"The {what} have two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if absent := [name for name in needed if name not in frame.columns]:
        raise InputError(
            f"The {what} have no column {', '.join(map(repr, absent))}; they have {', '.join(map(str, frame.columns))}."
            f" Give a long table with the columns {', '.join(needed)}."
        )
    return frame.reset_index(drop=True)


def as_text(value: object) -> str:
    """7, 7.0 and "7" are one name."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _numbered(frame: pd.DataFrame, column: str) -> tuple[Codes, pd.Index]:
    """Each row's position among the column's names, which come in order of appearance."""
    try:
        codes, names = pd.factorize(frame[column])
    except TypeError as error:
        raise InputError(f"The column {column!r} must hold text or numbers: {error}.") from error
    if (codes < 0).any():
        raise InputError(f"Row {codes.argmin() + 1:,} has no {column}. Fill it in, or remove the row.")
    if names.inferred_type == "string":
        return codes, names
    merged, texts = pd.factorize(pd.Index([as_text(name) for name in names]))
    return merged[codes], texts


def numbers(frame: pd.DataFrame, column: str) -> Floats:
    """A column of finite numbers, with NaN for blanks."""
    given = frame[column]
    values = np.array(pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan))
    doubtful = np.flatnonzero(~np.isfinite(values) & given.notna().to_numpy())
    for row in doubtful:
        if str(given.iloc[row]).strip():
            raise InputError(
                f"The {column} of {_place(frame, row)} is {str(given.iloc[row])!r}, which is not a finite number. "
                "Correct it, or leave it blank."
            )
    return values


def _place(frame: pd.DataFrame, row: Any) -> str:
    return ", ".join(f"{key} {as_text(frame[key].iloc[row])!r}" for key in _KEY if key in frame)


def names_in(column: pd.Series[Any]) -> list[str | None]:
    return [None if missing else as_text(value) for value, missing in zip(column, column.isna(), strict=True)]


class ResultsTable:
    """The results, numbered so that the rest of a comparison is array work.

    `candidate`, `case` and `grader` give each row's position in `candidates`, `cases` and `graders`.
    """

    def __init__(self, results: Any, dataset: pd.DataFrame | None = None) -> None:
        self.frame = frame = _as_frame(results, "results")
        self.dataset = None if dataset is None else _as_frame(dataset, "cases", ["case_id"]).set_index("case_id")
        one: tuple[Codes, pd.Index] = np.zeros(len(frame), dtype=np.intp), pd.Index(["score"])
        self.candidate, self.candidates = _numbered(frame, "candidate")
        self.case, self.cases = _numbered(frame, "case_id")
        self.grader, self.graders = _numbered(frame, "grader") if "grader" in frame else one
        repeat, repeats = _numbered(frame, "repeat") if "repeat" in frame else one
        self.cell = self.candidate * len(self.cases) + self.case
        self.output = self.cell * len(repeats) + repeat
        self._refuse_duplicates()
        self.score = self._scores()
        self.weights = self._weights()

    def has_status(self, *statuses: str) -> Mask:
        if "status" not in self.frame:
            return np.zeros(len(self.frame), dtype=bool)
        return np.array(self.frame["status"].isin(statuses), dtype=bool)

    def average(self, rows: Mask | Codes, values: Floats) -> CaseMeans:
        """`values`, which has one for every row, averaged over the chosen rows by candidate and case."""
        return average_repeats(values[rows], (len(self.candidates), len(self.cases)), self.cell[rows])

    def count(self, rows: Mask | Codes) -> Floats:
        """How many of the chosen rows each candidate has for each case."""
        return self.average(rows, self.score).planned

    @property
    def columns(self) -> list[str]:
        return [*([] if self.dataset is None else self.dataset.columns), *self.frame.columns]

    def column(self, name: str) -> pd.Series[Any]:
        """A column that describes cases, with one value for each of `cases`."""
        if self.dataset is not None and name in self.dataset:
            return self.dataset[name].reindex(self.cases).reset_index(drop=True)
        if name not in self.frame:
            of_cases = self.frame.columns.difference(_OF_OUTPUTS, sort=False) if self.dataset is None else self.dataset
            raise not_found("column", name, of_cases)
        given = self.frame[name].dropna()
        if given.dtype == object:
            given = given.map(lambda value: tuple(value) if isinstance(value, list | np.ndarray) else value)
        case = self.case[given.index]
        first = given.groupby(case).first()
        differs = given.to_numpy() != first.to_numpy()[np.searchsorted(first.index, case)]
        if differs.any():
            raise InputError(
                f"Case {self.cases[case[differs.argmax()]]!r} has more than one {name}. "
                f"Give each case the same {name} on all of its rows."
            )
        return first.reindex(range(len(self.cases)))

    def _refuse_duplicates(self) -> None:
        again = pd.Index(self.output * len(self.graders) + self.grader).duplicated()
        if again.any():
            raise InputError(
                f"There is more than one row for {_place(self.frame, again.argmax())} (duplicates: {again.sum():,}). "
                "Remove them, or tell them apart with a 'repeat' or 'grader' column."
            )

    def _scores(self) -> Floats:
        """A number beside an error is a placeholder, not a score."""
        score = numbers(self.frame, "score")
        score[self.has_status(*ERRORS, NOT_RUN, EXEMPT)] = np.nan
        if "status" in self.frame:
            unknown = ~np.isnan(score) & ~self.has_status(SCORED) & self.frame["status"].notna().to_numpy()
            if unknown.any():
                raise InputError(
                    f"The row of {_place(self.frame, unknown.argmax())} has a score and the unknown status "
                    f"{self.frame['status'].iloc[unknown.argmax()]!r}. Use {SCORED!r} for real scores, and one "
                    f"of {', '.join((*ERRORS, NOT_RUN))} for the rest."
                )
        return score

    def _weights(self) -> Floats:
        weights = np.ones(len(self.cases))
        if "weight" in self.frame:
            given = numbers(self.frame, "weight")
            known = ~np.isnan(given)
            weights[self.case[known]] = given[known]
            wrong = known & ((given < 0) | (given != weights[self.case]))
            if wrong.any():
                raise InputError(
                    f"The weight of {_place(self.frame, wrong.argmax())} is {given[wrong.argmax()]:g}. "
                    "Give each case one weight, of 0 or more, on all of its rows."
                )
        return weights


@dataclass(frozen=True, eq=False)
class ScoreGrid:
    """One grader's scores, by candidate and case."""

    name: str
    lower_is_better: bool
    bounds: Range
    assumed: bool
    """Whether `bounds` was read off the scores."""
    repeats: CaseMeans
    ungradable: Mask
    """The cases on which nobody could be graded."""
    human: Floats | None
    """People's scores, NaN where an output has no label."""
    corpus: CorpusScore | None
    counts: Floats | None
    """For a corpus metric, each segment's counts."""

    @property
    def scores(self) -> Floats:
        return self.repeats.means

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def ends(self) -> Range:
        """The worst score, then the best."""
        low, high = self.bounds
        return (high, low) if self.lower_is_better else (low, high)


def read_grid(
    results: ResultsTable, grader: str, options: Options, corpus: CorpusScore | None, labels: pd.DataFrame | None
) -> ScoreGrid:
    """With `labels`, a corpus metric is compared as a mean, since people score one segment at a time."""
    mine = results.grader == results.graders.get_loc(grader)
    scored = mine & ~np.isnan(results.score)
    declared = options.range_for(grader)
    bounds = range_of(results.score[scored], declared)
    _refuse_outside(results.frame, np.where(scored, results.score, np.nan), bounds, "Correct it, or give score_range=.")
    scores = results.average(mine, results.score)
    human = None
    if labels is not None:
        human, bounds = _read_labels(results, labels, results.score[scored], declared)
        corpus = None
    return ScoreGrid(
        name=grader,
        lower_is_better=_says_lower_is_better(results, mine) or options.lower_is_better_for(grader),
        bounds=bounds,
        assumed=declared is None or not all(map(isfinite, declared)),
        repeats=replace(scores, means=np.clip(scores.means, *bounds)),
        ungradable=_ungradable(results, mine, scores.planned) & ~scores.scored.any(axis=0),
        human=human,
        corpus=corpus,
        counts=None if corpus is None or not scored.any() else _segment_counts(results, scored),
    )


def _says_lower_is_better(results: ResultsTable, mine: Mask) -> bool:
    """A run's results carry their direction, as booleans or, from a file, as text."""
    said = results.frame["lower_is_better"][mine].dropna().unique() if "lower_is_better" in results.frame else ()
    return any(str(each).lower() in ("true", "1", "1.0") for each in said)


def _refuse_outside(frame: pd.DataFrame, scores: Floats, bounds: Range, advice: str) -> None:
    low, high = bounds
    slack = 1e-9 * (high - low)  # a perfect BLEU is 100.00000000000004
    outside = (scores < low - slack) | (scores > high + slack)
    if outside.any():
        row = outside.argmax()
        raise InputError(f"The score of {_place(frame, row)} is {scores[row]:g}, outside {low:g} to {high:g}. {advice}")


def _ungradable(results: ResultsTable, mine: Mask, planned: Floats) -> Mask:
    """The cases whose fault is their own. A table without reasons shows that by a grader error on every row."""
    if "reason" not in results.frame:
        failed = results.count(mine & results.has_status(GRADER_ERROR, EXEMPT))
        return np.asarray((failed == planned).all(axis=0) & failed.any(axis=0))
    unscored = np.flatnonzero(mine & np.isnan(results.score))
    marked = results.frame["reason"].iloc[unscored].map(says_ungradable).to_numpy(dtype=bool)
    return np.asarray(results.count(unscored[marked]).any(axis=0))


def _segment_counts(results: ResultsTable, scored: Mask) -> Floats:
    counts = np.array(results.frame["detail"][scored].tolist(), dtype=float)
    spread = np.zeros((counts.shape[1], len(scored)))
    spread[:, scored] = counts.T
    return np.stack([results.average(scored, column).means for column in spread], axis=-1)


def _read_labels(
    results: ResultsTable, labels: pd.DataFrame, judged: Floats, declared: Range | None
) -> tuple[Floats, Range]:
    """People's scores on the same grid, and the range they share with the judge. Labels of one output are averaged."""
    labels = _as_frame(labels, "labels")
    scores = numbers(labels, "score")
    known = ~np.isnan(scores)
    if not known.any():
        raise InputError("No row of the labels has a score. Fill in the 'score' column, or leave out labels=.")
    unit = declared is None and range_of(judged) == (0, 1) and judged.any()
    bounds = range_of(np.concatenate([judged, scores]), (0.0, 1.0) if unit else declared)
    _refuse_outside(labels, scores, bounds, "Labels must be on the grader's own scale.")
    positions = []
    for column, names in (("candidate", results.candidates), ("case_id", results.cases)):
        codes, given = _numbered(labels, column)
        found = names.get_indexer(given)
        if (found < 0).any():
            raise not_found(f"result for the labelled {column}", given[found < 0][0], names)
        positions.append(found[codes])
    shape = len(results.candidates), len(results.cases)
    return average_repeats(scores, shape, np.ravel_multi_index(positions, shape)).means, bounds
