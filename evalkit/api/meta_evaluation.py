"""Meta-evaluation: a checker measured against the people who judged the same outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from evalkit.agreement.checkers import Agreement, agreements, verdicts_in
from evalkit.api.gold import GoldSet
from evalkit.api.run import Run
from evalkit.core.errors import InputError, NotFound, not_found
from evalkit.core.files import FilePath
from evalkit.core.spec import takes_known_options
from evalkit.display.plots import draw
from evalkit.display.view import Displayed, View
from evalkit.readers.gold import as_ratings, read_gold
from evalkit.reports.meta_evaluation import meta_plots, meta_report
from evalkit.store import labels
from evalkit.store.database import Store
from evalkit.store.records import META


@takes_known_options
def meta_evaluate(gold: Any, checker: Any, *, positive: str | None = None, confidence: float = 0.95) -> MetaEvaluation:
    """Measures the judgements that a checker has made against people's. The tables are joined on `id`.

    Args:
        gold: A `GoldSet`, file or table with a `score` (higher is better) or a `label`. It may also have `system`,
            `case_id`, `rater`, `serious` and `errors`.
        checker: A file or table with a `score` or a `label`, or a dict of them by name. It may also have `flagged`,
            `passed` and `errors`.
        positive: The label whose false and missed uses are counted. By default it is a pass.
        confidence: The level of the intervals.

    Columns:
        id: The judged output. Without it, system/case_id is used.
        score: Higher is better.
        label: A class, in any case. Pass and fail, yes and no, true and false, 1 and 0 match each other.
        errors: A list of `start`, `end`, `side` ("target" or "source"), `category` and `severity`, or its JSON.
        rule_labels: A pass or fail for each rule, as a dict by id. Beside `rules` it may be a list.
        serious: Whether the person found a serious error. By default, whether `errors` has a major or critical one.
        flagged: The same, by the checker.
        passed: The checker's stand-in for `label`. A fail also counts as flagged.
        system: What produced the output.
        case_id: The source. Outputs that share one, or else share an `input`, are one observation.
        rater: Tells several judgements of one id apart. They are merged: the mean score, the commonest label (none on
            a tie), serious if at least half say so, and all their errors.

    Example:
        ek.meta_evaluate("people.csv", {"judge": "judge.csv", "chrf": "chrf.csv"}).table
    """
    checkers = checker if isinstance(checker, Mapping) else {"checker": checker}
    if not checkers:
        raise InputError("The dict of checkers is empty. Give at least one, as {'name': its_scores}.")
    ratings = as_ratings(gold.to_dicts()) if isinstance(gold, GoldSet) else read_gold(gold, need_ids=True)
    measured, gold_hash = (
        agreements(ratings, checkers, positive, confidence),
        gold.hash if isinstance(gold, GoldSet) else None,
    )
    return MetaEvaluation(measured, several=isinstance(checker, Mapping), gold_hash=gold_hash)


def measure(store: Store, run: Run, *, positive: str | None, confidence: float) -> MetaEvaluation:
    """The agreement of a run's checkers with its gold set, as far as the run has come."""
    if run.kind != META:
        raise InputError(f"Run {run.id} measured no checkers. Give a run that lab.meta_evaluate began.")
    plan = run._read().plan
    ratings = as_ratings(labels.ratings(store, labels.gold_with_hash(store, plan.hash)))
    results, pairs = run.results, bool(ratings["other_output"].notna().any())
    verdicts = {grader.name: verdicts_in(results, grader, pairs) for grader in plan.graders}
    measured = agreements(ratings, verdicts, positive, confidence)
    return MetaEvaluation(measured, several=len(verdicts) > 1, run=run, gold_hash=plan.hash)


class MetaEvaluation(Displayed):
    """How far checkers agree with people. With several, `result[name]` is the result for one of them.

    Attributes:
        checkers: Their names.
        confidence: The level of the intervals.
        run: The run of the checkers, if a lab made it.

    Example:
        measured = lab.meta_evaluate(gold, [ek.Contains(), ek.ChrF()])
        measured.table
        measured.compare("chrf", against="contains")
    """

    def __init__(
        self, measured: list[Agreement], *, several: bool, run: Run | None = None, gold_hash: str | None = None
    ) -> None:
        self._measured, self._several, self._gold_hash = measured, several, gold_hash
        self.checkers = [each.name for each in measured]
        self.confidence = measured[0].confidence
        self.run = run

    def __getitem__(self, name: str) -> MetaEvaluation:
        return MetaEvaluation([self._named(name)], several=False, run=self.run, gold_hash=self._gold_hash)

    @property
    def table(self) -> pd.DataFrame:
        """Every measure that the judgements allow, indexed by `measure`, and first by `checker` if there are several.

        Columns:
            value: The measure, against the raters' merged judgement.
            low, high: Its interval, which counts the outputs for one source as one observation.
        """
        return self._stacked([each.table for each in self._measured])

    @property
    def items(self) -> pd.DataFrame:
        """Every gold item, raters merged, beside each checker's judgement of it.

        Columns:
            id, system, case_id, document, input, output, other_output, expected: As in the gold set.
            score, label, serious, errors: The mean score, the commonest label, whether half of the raters found a
                serious error, and all of their marks.
            rule_labels, checker_rule_labels: Each side's pass or fail for each of its rules.
            raters: How many judged it.
            checker, scored: The checker, and whether it gave a judgement.
            checker_score, checker_label, flagged, checker_errors, checker_reason: That judgement.
        """
        frames = [each.items.drop(columns="cluster").assign(checker=each.name) for each in self._measured]
        return pd.concat(frames, ignore_index=True).rename(columns={"checker_serious": "flagged"})

    @property
    def counts(self) -> pd.DataFrame:
        """How much of the gold set each checker covered, indexed by `checker`.

        Columns:
            items: The gold set's outputs.
            scored, unscored: Those that the checker judged, and the rest, which no measure includes.
            unknown: The checker's ids that the gold set lacks.
        """
        return pd.DataFrame([each.counts for each in self._measured], pd.Index(self.checkers, name="checker"))

    @property
    def confusion(self) -> pd.DataFrame:
        """How often each of the people's labels (rows) met each of the checker's (columns)."""
        return self._stacked([each.confusion for each in self._measured]).fillna(0).astype(int)

    @property
    def disagreements(self) -> pd.DataFrame:
        """The rows of `items` that checker and people see differently, the widest `gap` first.

        Columns:
            gap: The item's percentile by the checker less its percentile by the people, from -1 to 1. It is positive
                where the checker was too kind. Where there are only labels, it is 1 for every mismatch.
        """
        items = self.items.assign(gap=pd.concat([each.gaps for each in self._measured], ignore_index=True))
        order = items["gap"].abs().sort_values(ascending=False, kind="stable")
        return items.loc[order.index[order > 0]].reset_index(drop=True)

    @property
    def ceiling(self) -> pd.DataFrame:
        """One rater as the checker of another, indexed by `measure`. Empty unless some item has several raters.

        Columns:
            value, low, high: The measure between raters, and its interval.
            A column for each checker: Its value against the same single ratings. `table` measures against the raters'
                mean, which is easier to match.
        """
        table = self._measured[0].between_raters.copy()
        if not table.empty:
            for each in self._measured:
                table[each.name] = each.against_single_raters["value"]
        return table

    @takes_known_options
    def compare(self, checker: str, *, against: str) -> pd.DataFrame:
        """Tests whether one checker agrees with people better than another, on the items that both scored.

        Args:
            checker: The name of one checker.
            against: The name of the other.

        Returns:
            By `measure`: `delta`, the first's value less the other's; `low` and `high`, its interval; the two-sided
            `p_value`; and `n`, the number of items.
        """
        return self._named(checker).less(self._named(against))

    @takes_known_options
    def plot(self, kind: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plots the agreement.

        Args:
            kind: `"human"`, one checker against people, or `"agreement"`, every measure with its interval.
            ax: The axes to draw on, in place of a new figure.
        """
        return draw(meta_plots(self._measured), kind, ax)

    def report(self, path: FilePath) -> Path:
        """Writes one self-contained HTML file: the findings, then every case.

        Args:
            path: Where to write it. The name ends in `.html`.
        """
        try:
            run = self.run._read() if self.run else None
        except NotFound:  # it has been deleted since
            run = None
        return meta_report(self._view(), self._measured, self.counts, self.disagreements, self._gold_hash, run).write(
            path
        )

    def _named(self, name: str) -> Agreement:
        if name not in self.checkers:
            raise not_found("checker", name, self.checkers)
        return self._measured[self.checkers.index(name)]

    def _stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, keys=self.checkers, names=["checker"]) if self._several else tables[0]

    def _view(self) -> View:
        counts, ceiling, first = self.counts, self.ceiling, self._measured[0]
        tables = {"Agreement with people": self.table.reset_index()}
        if not ceiling.empty:
            tables["One rater against another, and each checker against single raters"] = ceiling.reset_index()
        shown = ["id", "output", "score", "checker_score", "label", "checker_label"]
        worst = self.disagreements.head(5)[["checker", *shown] if self._several else shown].dropna(axis=1, how="all")
        if not worst.empty:
            tables["Worst disagreements"] = worst.replace(r"(?s)^(.{57}).{4,}", r"\1...", regex=True)
        notes = [
            f"{name} has no score for {unscored:,} of {total:,} items, which are left out of its measures."
            for name, total, unscored in counts[["items", "unscored"]].itertuples()
            if unscored
        ]
        notes += [f"{name} has {n:,} ids that the gold set lacks." for name, n in counts["unknown"].items() if n]
        if "false_positive_rate" in first.measures:
            notes.append(f"The positive label is {first.positive!r}.")
        facts = {
            "items": f"{len(first.items):,}",
            "independent sources": f"{first.ratings['cluster'].nunique():,}",
            "intervals": f"{self.confidence * 100:g}%",
        }
        return View(f"Meta-evaluation of {', '.join(map(str, self.checkers))}", facts=facts, tables=tables, notes=notes)
