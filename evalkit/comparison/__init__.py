"""A table of results in, verdicts out: `findings_of` is the way in. Nothing here knows of a lab."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import isnan, nan

import numpy as np
import pandas as pd

from evalkit.comparison.explanation import explain, note
from evalkit.comparison.options import Context, Options, check_margin
from evalkit.comparison.paired import Pairing, expense_measure, read_expense
from evalkit.comparison.score_grid import ResultsTable, ScoreGrid, as_text, names_in, read_grid
from evalkit.comparison.slices import losses, watched
from evalkit.comparison.verdict import Finding, Verdict
from evalkit.core.duplicates import copies_in
from evalkit.core.errors import InputError, not_found
from evalkit.core.spec import listed
from evalkit.stats.difference import Codes, Floats, clusters_of, tail_of


@dataclass(frozen=True, eq=False)
class Findings:
    """What a comparison was given, and what it found of each challenger."""

    results: ResultsTable
    options: Options
    context: Context
    primary: ScoreGrid
    clusters: Codes | None
    copies: Codes | None
    challengers: Mapping[str, Finding]
    verdicts: Mapping[str, Verdict]

    def of(self, candidate: str) -> Finding:
        if as_text(candidate) not in self.challengers:
            raise not_found(f"challenger of {self.options.baseline!r} named", candidate, self.challengers)
        return self.challengers[as_text(candidate)]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.verdicts.values())).set_index("candidate")

    @property
    def measures(self) -> pd.DataFrame:
        found = self.challengers.values()
        return pd.DataFrame({"candidate": each.name, **asdict(measure)} for each in found for measure in each.measures)


def findings_of(frame: pd.DataFrame, options: Options, context: Context | None = None) -> Findings:
    """Pairs each challenger with the baseline on every measure, and shares the chance of error among those tests."""
    options, context = replace(options, baseline=as_text(options.baseline)), context or Context()
    results = ResultsTable(frame, context.cases)
    names = list(results.candidates)
    if options.baseline not in names:
        raise not_found("candidate", options.baseline, names)
    if len(names) == 1:
        raise InputError(f"The results hold only the baseline, {options.baseline!r}. Add a candidate to compare.")
    primary, *others = _grids(results, options, context)
    if not primary.assumed or primary.bounds == (0, 1):
        check_margin(options.margin, primary.bounds)
        low, high = primary.bounds
        if options.floor is not None and not low <= options.floor <= high:
            raise InputError(f"floor={options.floor:g} must lie within the range of scores, {low:g} to {high:g}.")
    copies = _copies(results, context.prompts)
    slices = watched(results, dict.fromkeys([*listed(options.guard), *context.guarded]))
    clusters, few_documents = _clusters(results, options.cluster)
    if options.latency and "latency_s" not in results.frame:
        raise InputError("latency=True needs a 'latency_s' column in the results.")
    columns = {"cost": "cost", "latency": "latency_s"} if options.latency else {"cost": "cost"}
    known = {kind: read_expense(results, column) for kind, column in columns.items() if column in results.frame}
    expenses = {kind: grid for kind, grid in known.items() if np.nansum(grid) > 0}
    theirs, raced = names.index(options.baseline), bool(context.boundaries)

    # The share of the error that a challenger's tail stands for already.
    allowed = context.raced_as.share if context.raced_as else 1 / (len(names) - 1)

    def pair(grid: ScoreGrid, ours: int, tail: float) -> Pairing:
        given = grid.repeats.planned[[ours, theirs]] > 0
        planned = given.all(axis=0) if raced else given.any(axis=0)  # what a race chose to skip is not missing
        cases = np.flatnonzero(planned & ~grid.ungradable & (results.weights > 0))
        groups = None if clusters is None else clusters[cases]
        same = None if copies is None else copies[cases]
        return Pairing(grid, ours, theirs, cases, results.weights[cases], groups, tail, sequential=raced, copies=same)

    def find(name: str, ours: int) -> Finding:
        tail = context.boundaries.get(name) or tail_of(options.confidence, len(names) - 1)
        # Only the primary can promote, so it keeps its whole share. The other measures split a second one.
        side_tail = tail / max(len(others) + len(expenses), 1)
        pairing, other_pairings = pair(primary, ours, tail), [pair(grid, ours, side_tail) for grid in others]
        if name in context.tries:
            pairing = replace(pairing, luck=min(1.0, context.tries[name].share / allowed))
        spent = [
            expense_measure(kind, grid[ours], grid[theirs], clusters, copies, side_tail, options)
            for kind, grid in expenses.items()
        ]
        price = _dollars_per_case(context, known.get("cost"), pairing)
        lost = losses(pairing, slices, options)
        return Finding(
            name, pairing, other_pairings, list(filter(None, spent)), lost, options, context, price, few_documents
        )

    challengers = {name: find(name, ours) for ours, name in enumerate(names) if ours != theirs}
    verdicts = {name: _verdict(finding) for name, finding in challengers.items()}
    return Findings(results, options, context, primary, clusters, copies, challengers, verdicts)


def _verdict(finding: Finding) -> Verdict:
    found = finding.primary
    figures = found.n, found.delta, found.low, found.high, found.p_value
    return Verdict(finding.name, finding.verdict, finding.promotable, *figures, note(finding), explain(finding))


def _dollars_per_case(context: Context, costs: Floats | None, pairing: Pairing) -> float:
    """Without a lab's own figure: what this pair's outputs cost."""
    if not isnan(context.dollars_per_case) or costs is None:
        return context.dollars_per_case
    sides = [pairing.candidate, pairing.baseline]
    by_case = (costs[sides] * pairing.grid.repeats.planned[sides]).sum(axis=0)[pairing.cases]
    return nan if np.isnan(by_case).all() else float(np.nanmean(by_case))


def _grids(results: ResultsTable, options: Options, context: Context) -> list[ScoreGrid]:
    """The primary grader's comes first."""
    graders = results.graders
    default = "case" if "case" in graders else graders[0]
    primary = default if options.grader is None else as_text(options.grader)
    by_grader = [option for option in (options.score_range, options.lower_is_better) if isinstance(option, Mapping)]
    for name in [primary, *(name for option in by_grader for name in option)]:
        if name not in graders:
            raise not_found("grader", name, graders)
    return [
        read_grid(results, name, options, context.corpus.get(name), options.labels if name == primary else None)
        for name in dict.fromkeys([primary, *graders])
    ]


def _copies(results: ResultsTable, prompts: str) -> Codes | None:
    """Each case's first duplicate, if any has one. A table without inputs cannot tell."""
    if results.dataset is not None and "input" in results.dataset:
        return copies_in(results.dataset.reindex(results.cases).reset_index(drop=True), prompts)
    if "input" in results.frame:
        described = results.frame.filter(["input", "expected", "source_lang", "target_lang"])
        return copies_in(described.groupby(results.case).first())
    return None


def _clusters(results: ResultsTable, column: str | None) -> tuple[Codes | None, int]:
    """Each case's cluster, and the number of documents when there are too few to be clusters."""
    if not column or (column == "auto" and "document" not in results.columns):
        return None, 0
    if column != "auto":
        values = results.column(column)
        if values.nunique() < 2:
            raise InputError(f"cluster={column!r} needs two values or more. Use cluster=None for a single one.")
        return clusters_of(names_in(values), fewest=0), 0
    # A race may have seen few of the documents, and its comparison must cluster as it did.
    documents, dataset = results.column("document"), results.dataset
    whole = dataset["document"] if dataset is not None and "document" in dataset else documents
    if clusters_of(names_in(whole)) is None:
        return None, documents.nunique()
    return clusters_of(names_in(documents), fewest=0), 0
