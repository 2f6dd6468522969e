"""Compare candidates with a baseline, and say which of them may replace it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from evalkit.comparison import Findings, breakdowns, findings_of
from evalkit.comparison.options import Options
from evalkit.comparison.slices import by_column
from evalkit.comparison.verdict import Verdict
from evalkit.core.errors import EvalkitError, NotFound
from evalkit.core.files import FilePath
from evalkit.core.spec import check_options, takes_known_options
from evalkit.decisions.evidence import Entrant, compare_entrants, line_up, runs_of
from evalkit.display.plots import draw
from evalkit.display.view import Displayed, View
from evalkit.engine.results import StoredRun
from evalkit.reports.comparison import comparison_plots, comparison_report, comparison_view
from evalkit.stats.means import Range
from evalkit.stats.power import Pilot


class NotPromotable(EvalkitError, AssertionError):
    """`Comparison.require` failed. pytest reports it as a failed assertion."""


@takes_known_options
def compare(
    results: pd.DataFrame,
    *,
    baseline: str,
    margin: float = 0.0,
    grader: str | None = None,
    cluster: str | None = "auto",
    confidence: float = 0.95,
    min_cases: int = 30,
    score_range: Range | Mapping[str, Range | None] | None = None,
    lower_is_better: bool | Mapping[str, bool] = False,
    labels: pd.DataFrame | None = None,
    latency: bool = False,
    guard: str | Sequence[str] | None = None,
    floor: float | None = None,
    count_tries: bool = True,
) -> Comparison:
    """Give every candidate in `results` a verdict against `baseline`, paired by case.

    Repeats are averaged within a case. Names are read as text, so 7 and "7" are one case. A blank score is missing,
    as is any score whose `status` is request_error, grader_error, unreadable, truncated or not_run. A blank `weight`
    is 1, and 0 leaves the case out. `cost` and `latency_s` are of one output, so they repeat on each grader's row;
    blank is unknown, not free. `input` and `expected` show which cases are duplicates.

    Duplicate rows, scores that are not finite or lie outside the range, and a score beside an unknown status are
    refused. Without `score_range`, the range is 0 to 1 if all scores lie there, and else their span.

    Args:
        results: One row a score, with `candidate`, `case_id` and `score`. It may also have `grader`, `status`,
            `weight`, `repeat`, `cost`, `latency_s`, and columns that describe the cases.
        baseline: The candidate to compare the others with.
        margin: In the score's units: 0.02 asks for a win of two points, and -0.02 allows a loss of two.
        grader: The primary grader, by default the first. The others can only block or qualify a verdict.
        cluster: A column that groups related cases. "auto" takes `document` if there are ten or more; None, nothing.
        confidence: Holds for all the candidates at once.
        min_cases: With fewer pairs, a verdict is indicative only.
        score_range: The lowest and highest possible score, or a dict of those by grader.
        lower_is_better: For all graders, or a dict by grader.
        labels: People's scores (`candidate`, `case_id`, `score`) on a random sample, to correct a judge's bias.
        latency: Whether latency is a measure, as cost is.
        guard: A column, or several. A slice of it that is shown worse than the margin allows rules out promotion.
        floor: The score that a candidate must itself be shown to reach.
        count_tries: As in `Run.compare`. A table alone has no earlier tries, so here it changes nothing.

    Example:
        comparison = ek.compare(results, baseline="old", margin=-0.02)
        comparison["new"].promotable
    """
    options = dict(locals())
    return Comparison(findings_of(options.pop("results"), Options(**options)))


def compare_runs(
    runs: Sequence[StoredRun], baseline: object, options: Mapping[str, Any], only: Sequence[str] | None = None
) -> Comparison:
    """`baseline` is a name, a candidate or a production workflow. `only` leaves the other challengers out."""
    check_options("A comparison", options, Options.__annotations__)
    entrants, label = line_up(runs, baseline, only)
    return Comparison(compare_entrants(entrants, Options(baseline=label, **options)), entrants)


class Comparison(Displayed):
    """Each challenger's verdict against a baseline, from `compare`, `run.compare` or `lab.compare`.

    Iterating gives the challengers' names, and `comparison[name]` is one row of `table`, as an object.

    Attributes:
        baseline: The candidate that the others are compared with.
        grader: The primary grader.
        margin: The difference that a challenger must be shown to exceed.
        confidence: How sure the intervals are, for all the challengers at once.
        context: What the lab knew of the results, such as which runs were unfinished.
        findings: The record behind its tables, which reports, promotion and the planners read.

    Example:
        comparison = run.compare("old", margin=-0.02)
        comparison.differences("new")
        lab.promote(comparison, "new", to="support")
    """

    def __init__(self, findings: Findings, entrants: Sequence[Entrant] = ()) -> None:
        self.findings, self._entrants = findings, entrants
        self.baseline, self.grader = findings.options.baseline, findings.primary.name
        self.margin, self.confidence = findings.options.margin, findings.options.confidence
        self.context = findings.context

    @property
    def options(self) -> dict[str, Any]:
        """The keyword options of `compare` that made this comparison."""
        return dict(vars(self.findings.options))

    @property
    def results(self) -> pd.DataFrame:
        """A copy of the table that was compared. From a lab, it has the columns of `Run.results`."""
        return self.findings.results.frame.copy()

    @property
    def table(self) -> pd.DataFrame:
        """The verdicts, indexed by `candidate`.

        Columns:
            verdict: "improvement", "tie", "tradeoff", "regression" or "indicative only".
            promotable: Whether it may replace the baseline.
            n: The cases on which both have a score.
            delta: The difference on the primary grader. Positive is better.
            low, high: The interval of `delta`.
            p_value: For no difference, adjusted for the number of challengers.
            note: What the verdict leaves out: slices shown worse, a missed floor, or that the only gain is cost.
            reason: The verdict in sentences.
        """
        return self.findings.table

    @property
    def measures(self) -> pd.DataFrame:
        """One row for each challenger and measure.

        Columns:
            candidate, measure: The challenger, and a grader, "cost" or "latency".
            baseline_value, candidate_value: The two levels, on the paired cases.
            n, delta, low, high, p_value: As in `table`. Positive is better, also for cost.
            shown: "better", "worse", or blank when neither is shown.
        """
        return self.findings.measures

    @property
    def repeats(self) -> pd.DataFrame:
        """What trying again gains, with a row for each candidate and number of tries.

        Columns:
            candidate, k: The candidate, and the number of tries.
            n: The cases with at least `k` scored repeats.
            pass_at_k: The chance that one of `k` tries passes.
            pass_all_k: The chance that all of `k` tries pass.
            flipped: The cases that passed on some repeats and failed on others.
        """
        return breakdowns.repeats(self.findings.results, self.findings.primary)

    @property
    def flips(self) -> pd.DataFrame:
        """The cases on which a candidate passed on some repeats and failed on others.

        Columns:
            candidate, case_id: The candidate and the case.
            passed, scored: How many repeats passed, out of how many with a score.
        """
        return breakdowns.flips(self.findings.results, self.findings.primary)

    def __getitem__(self, candidate: str) -> Verdict:
        return self.findings.verdicts[self.findings.of(candidate).name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.findings.verdicts)

    def by(self, column: str) -> pd.DataFrame:
        """The primary difference within each value of a column. The intervals hold across all slices at once.

        The columns are those of `measures`, with the slice in place of `measure`.

        Args:
            column: One that describes the cases, such as "tags". A case with a list is in each of its values' slices.
        """
        pairings = {name: finding.pairing for name, finding in self.findings.challengers.items()}
        return by_column(self.findings.results, pairings, column, self.confidence)

    def differences(self, candidate: str) -> pd.DataFrame:
        """The cases on which a challenger and the baseline scored differently, worst losses first.

        Args:
            candidate: The challenger's name.

        Columns:
            case_id, input, expected: The case.
            delta: The challenger's gain on it.
            baseline_score, candidate_score: Each side's mean over its repeats.
            baseline_output, baseline_reason, candidate_output, candidate_reason: Those of the most typical repeat.
        """
        return breakdowns.side_by_side(self.findings.results, self.findings.of(candidate).pairing)

    def pilot(self, candidate: str) -> Pilot:
        """The difference and spread that this comparison saw, to plan a larger one from.

        Args:
            candidate: The challenger's name.
        """
        return self.findings.of(candidate).pairing.pilot

    def require(self, candidate: str) -> Verdict:
        """A challenger's verdict if it is promotable. Otherwise raises `NotPromotable`, with the reasons.

        Args:
            candidate: The challenger's name.

        Example:
            def test_the_new_prompt_is_no_worse():
                run.compare("old", margin=-0.02).require("new")
        """
        __tracebackhide__ = True
        verdict = self[candidate]
        if not verdict.promotable:
            raise NotPromotable(f"{candidate!r} may not replace {self.baseline!r}: {verdict.verdict}. {verdict.reason}")
        return verdict

    def plot(self, kind: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draws the comparison.

        Args:
            kind: "differences" against the margin (the default), "scores" with intervals, or "cost" against quality.
            ax: The axes to draw on, by default those of a new figure.
        """
        return draw(comparison_plots(self.findings), kind, ax)

    def report(self, path: FilePath) -> Path:
        """Writes one self-contained HTML file: the findings, then every case.

        Args:
            path: The file to write, which is also returned.
        """
        try:
            runs = [StoredRun.find(run.store, run.id) for run in runs_of(self._entrants)]
        except NotFound:  # they have been deleted since
            runs = []
        return comparison_report(self.findings, runs, self._entrants).write(path)

    def _view(self) -> View:
        return comparison_view(self.findings)
