"""A run, as users hold it. Every property reads the lab afresh, so it is as true while the run goes on as after."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
lazy from matplotlib.axes import Axes

from evalkit.api.dataset import Dataset
from evalkit.api.delivery import Delivery, checked_destination, deliver, source_document
from evalkit.api.gold import Sample
from evalkit.core.errors import EvalkitError, not_found
from evalkit.core.files import FilePath
from evalkit.core.spec import Form, to_json
from evalkit.core.status import RUNNING
from evalkit.decisions.expenses import at_list_prices
from evalkit.decisions.regressions import regressions
from evalkit.display.html import Report
from evalkit.display.plots import Plots, draw
from evalkit.display.progress import Progress
from evalkit.display.view import Displayed, View
from evalkit.engine.estimate import Estimate
from evalkit.engine.execution import active
from evalkit.engine.results import StoredRun
from evalkit.engine.verdicts import Verdicts
from evalkit.graders.fields import field_rates
from evalkit.graders.judges.pairwise import bias
from evalkit.graders.labels import class_scores
from evalkit.reports.case import case_view
from evalkit.reports.run import confusion_plot, label_results, run_plots, run_report, run_view
from evalkit.stats.means import Range
from evalkit.store import datasets, named, runs
from evalkit.store.database import Store
lazy from evalkit.api.comparison import Comparison, compare_runs


class Run(Displayed):
    """Candidates' outputs and grades on one version of a dataset. It is read afresh, so it is true while it runs.

    Attributes:
        id, name, kind, started_at: What identifies it. `kind` is "run", "race", "rules", "ask", "meta" or "regrade".

    Example:
        run = lab.run(dataset, ["big@gpu", "small@gpu"], graders=ek.Exact(), budget=1)
        run.compare("big@gpu", margin=-0.02)
    """

    def __init__(self, store: Store, key: Any) -> None:
        row = named.find(store, "runs", key, "id, name, kind, dataset, started_at")
        self._store, self._dataset = store, row["dataset"]
        self.id: int = row["id"]
        self.name: str | None = row["name"]
        self.kind: str = row["kind"]
        self.started_at = pd.Timestamp(row["started_at"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (self._store.path, self.id) == (other._store.path, other.id)

    def __hash__(self) -> int:
        return self.id

    @property
    def status(self) -> str:
        """One of "running", "completed", "stopped" and "failed". `Lab.resume` goes on with the last two."""
        return runs.state(self._store, self.id).status

    @property
    def stop_reason(self) -> str | None:
        """Why it did not complete, and what to do next."""
        return runs.state(self._store, self.id).stop_reason

    @property
    def cost(self) -> float:
        """The USD that count against its budget: `spent` plus `at_risk`."""
        return runs.state(self._store, self.id).cost

    @property
    def spent(self) -> float:
        """The USD that it is known to have cost, with judges, retries and what functions report."""
        return runs.state(self._store, self.id).spent

    @property
    def at_risk(self) -> float:
        """The worst case, in USD, of requests that are in flight or that ended with an unknown cost."""
        return runs.state(self._store, self.id).at_risk

    @property
    def budget(self) -> float | None:
        """Its cap in USD."""
        return runs.state(self._store, self.id).budget

    @property
    def notes(self) -> str | None:
        """Your words on what it tries."""
        return self._read().notes

    @property
    def dataset(self) -> Dataset:
        """The version of the dataset that it ran on."""
        return Dataset(self._store, self._dataset)

    @property
    def plan(self) -> Form:
        """How it was made: the dataset's hash, the candidates, graders, endpoints, seed and versions."""
        return dict(orjson.loads(to_json(self._read().plan.form())))

    @property
    def candidates(self) -> list[str]:
        """The candidates' names."""
        return self._read().candidates

    @property
    def estimate(self) -> Estimate:
        """What it was expected to cost when it started."""
        return Estimate(**runs.estimate(self._store, self.id))

    @property
    def progress(self) -> Progress | None:
        """How far it has come while it runs in this process, and otherwise None.

        It has `done`, `total`, `errors`, `spent`, `budget`, `seconds_left` and a `note`.
        """
        execution = active.get((self._store.path, self.id))
        return execution.progress() if execution else None

    @property
    def results(self) -> pd.DataFrame:
        """A row for each `candidate`, `case_id`, `repeat` and `grader`, reached or not.

        Columns:
            status: "scored", "not_run", or the kind of error. Only a scored row has a score.
            score, passed, reason, detail: The grade, why it was given, and what else the grader found.
            output, finish_reason, cost, latency_s: The candidate's text, how it ended, and its USD and seconds.
            weight: The case's weight in means.
            lower_is_better: Each grader's direction, if that holds for any of them.
            list_cost: With `batch` or `reuse`, `cost` at today's prices with no discount, which `ek.compare` goes by.
        """
        run = self._read()
        results = run.results()
        return results.assign(list_cost=at_list_prices(run, results)) if run.plan.batch or run.plan.reuse else results

    @property
    def outputs(self) -> pd.DataFrame:
        """A row for each `candidate`, `case_id` and `repeat`, without grades.

        Columns:
            output, reasoning: The text, and the thinking that came before it.
            finish_reason, cost, latency_s: How it ended, and its USD and seconds.
            status, reason: "answered", "not_run" or the kind of error, and what went wrong.
            data: What a function returned beside its text, if any did.
        """
        return self._read().outputs()

    @property
    def messages(self) -> pd.DataFrame:
        """A row for each message of each conversation. An output of text alone follows its case's input.

        Columns:
            candidate, case_id, repeat: Which conversation it is.
            position: The message's place in it, from 0.
            role: "system", "developer", "user", "assistant" or "tool".
            content: Its text, which is empty if it only calls tools.
            tool_calls: An assistant's calls, in the form of chat completions, or None.
            tool_call_id: The call that a tool's message answers.
        """
        return self._read().messages()

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each `candidate` and `grader`.

        Columns:
            mean, low, high: The weighted mean of the scored cases, and its 95% interval.
            total, scored, passed, errors, not_run, cut_off: How many results were planned, and how they ended.
            filtered, refused, unfinished: How many replies a content filter stopped, the model declined, and the
                server broke off. They are graded as they came.
            floor, ceiling: The mean if every missing score were the lowest, and the highest.
            cost: USD for the candidate's outputs, without judges.
            corpus, signature: For chrF, BLEU and TER, the corpus score and its settings.
            machine_references: The share of the references that a machine filled in, if any.
        """
        return self._read().scores

    @property
    def regressions(self) -> pd.DataFrame:
        """Each `candidate` and `grader` whose mean is worse than in its last run on these cases.

        That is the last completed plain run with the same candidate's name and grader, over the cases both scored.

        Columns:
            previous, current, delta: The two means, and the loss as a negative number.
            significant: Whether it is more than chance explains.
            previous_run: That run's id.
        """
        return regressions(self._read())

    @property
    def requests(self) -> pd.DataFrame:
        """A row for each request that was sent, retries included. Reused replies are not listed.

        Columns:
            run_id, candidate, case_id, repeat, role, step: What it was for. The role is "candidate" or "judge".
            model, endpoint, answered_by: Who was asked, and the model that the server said had answered.
            started_at, latency_s, finish_reason, error: How it went.
            status: "ok", "error", "in_flight", "batched", "uncertain" (it may have been billed) or "unsent" (it was
                logged, and the run stopped before it went).
            input_tokens, output_tokens, cost, estimated: What it cost, and whether that is a worst case.
        """
        return runs.requests(self._store, self.id)

    @property
    def missions(self) -> pd.DataFrame:
        """The audit trail of workflows and committees, with a row for each request, stored as it is made.

        Columns:
            candidate, case_id, repeat: The example that it was for.
            step: A workflow's step, or a committee's "draft 1", "verify draft 1", "chair 1" and so on.
            model, endpoint, started_at: Who was asked, and when.
            prompt, reply: The messages sent, and the text that came back.
            status, cost: How it ended, and its USD.
        """
        steps = runs.requests(self._store, self.id, texts=True).dropna(subset="step")
        steps = steps.sort_values(["candidate", "case_id", "repeat"], kind="stable").reset_index(drop=True)
        columns = "candidate case_id repeat step model endpoint status prompt reply cost started_at".split()
        return steps[columns].assign(prompt=steps["prompt"].map(orjson.loads))

    @property
    def rules(self) -> pd.DataFrame:
        """What a `Rules` grader found, with a row for each `candidate`, `case_id`, `repeat` and `rule`.

        Columns:
            verdict, reason: "pass" or "fail", and why. Without either, the example's status.
            text, tags: The rule's wording, and its own and its example's tags.
            judged: Whether the judge was asked, which it is not about an empty output or an echo.
            shown: Whether the candidate was shown this rule.
            arm: In a rules run, the arm. There, `candidate` is left out unless there are several.
        """
        return Verdicts(self._read()).rules

    @property
    def by_rule(self) -> pd.DataFrame:
        """How many of `rules` `passed`, `failed` and were `unreadable`, and the `pass_rate`.

        It has a row for each `candidate`, or `arm`, and each rule's `text`.
        """
        return Verdicts(self._read()).by_rule

    @property
    def by_tag(self) -> pd.DataFrame:
        """Like `by_rule`, by `tag`: the rule's own, or its example's."""
        return Verdicts(self._read()).by_tag

    @property
    def bias(self) -> pd.DataFrame:
        """How far pairwise judges were swayed by the order and the length of what they read.

        Columns:
            candidate, grader, pairs: Whose outputs, which judge, and how many pairs it decided. Ties count half.
            consistent: The share of pairs with the same verdict in both orders. An even-handed judge has 1.
            first_wins, first_low, first_high: The share of verdicts for the output shown first, and its interval.
                An even-handed judge has 0.5.
            longer_wins, longer_low, longer_high: The same for the longer output.
        """
        run = self._read()
        return bias(run.grades, datasets.ids_and_weights(self._store, run.dataset)["case_id"], run.clusters, run.copies)

    def show(self, case_id: str | int, candidate: str | None = None, *, repeat: int | None = None) -> View:
        """Displays one case: its grades, its images, and each conversation with its first wrong call marked.

        Args:
            case_id: The case's id.
            candidate, repeat: Whose output to show, and which try. By default, all.

        Example:
            run.show("refund-3", "small@gpu")
        """
        return case_view(self._read(), str(case_id), candidate, repeat)

    @property
    def fields(self) -> pd.DataFrame:
        """A row for each `candidate`, `JsonFields` `grader` and `field`.

        Columns:
            total, right: In how many graded outputs the field was wanted, and in how many it was right.
            rate: The share that were right, by the cases' weights.
        """
        return field_rates(self._read().grades)

    @property
    def classes(self) -> pd.DataFrame:
        """A row for each `candidate` and `class`, under the first `Label` grader.

        Columns:
            support: How many of its graded outputs should be of this class.
            precision: Of the times that it gave the class, the share that were right; 0 if it never did.
            recall: Of the times that the class was right, the share in which it gave it.
            f1: The harmonic mean of the two. All three go by the cases' weights.
        """
        return class_scores(label_results(self._read()))

    def sample_for_labels(self, n: int, *, seed: int = 0) -> Sample:
        """A blind random sample for people to label: each candidate's output for some cases, shuffled.

        Outputs that failed are left out. With repeats, the first answered one is shown.

        Args:
            n: How many cases. A larger `n` adds to a smaller one's sample.
            seed: Another gives another sample.
        """
        return Sample(self._read(), n, seed)

    def plot(
        self,
        kind: str | None = None,
        *,
        grader: str | None = None,
        candidate: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draws the run, and gives the matplotlib axes.

        Args:
            kind: "scores" with 95% intervals; "cost" of 1,000 outputs against quality; the "history" of the last 30
                runs with the same cases and grader; or, with a `Label` grader, "confusion". A race starts with
                "race", each mean at each look, and a rules run with "arms", shown against hidden.
            grader: By default the primary.
            candidate: Whose confusion to show, by default the first's.
            ax: The axes to draw on, by default those of a new figure.
        """
        if kind == "confusion" or candidate is not None:
            return draw(confusion_plot(self._read(), grader, candidate), kind, ax)
        return draw(self._plots(grader), kind, ax)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes one self-contained HTML file at `path`: the findings, then every case."""
        return self._report().write(path)

    def write_document(
        self, candidate: str, path: FilePath, *, source: FilePath | None = None, overwrite: bool = False
    ) -> Delivery:
        """Writes the dataset's document with a candidate's translations in it, and all else as it was.

        A segment that failed, or whose codes or placeholders are broken, is left out, and the result lists it.

        Args:
            candidate: The name of one of the run's candidates.
            path: The file to write, in the document's format.
            source: The document, if the lab does not have it; or its name, if the dataset has several.
            overwrite: Whether to replace another file at `path`. The source is never replaced.

        Example:
            run.write_document("small@gpu", "shop.de.xlf").left_out
        """
        stored = self._read()
        if candidate not in stored.candidates:
            raise not_found("candidate", candidate, stored.candidates)
        cases, outputs = stored.cases(), stored.outputs()
        document = source_document(self._store, stored.dataset, cases, source)
        target = checked_destination(path, document.name, source)
        return deliver(document, cases, outputs[outputs["candidate"] == candidate], target, overwrite=overwrite)

    def compare(
        self,
        baseline: Any,
        *,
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
        """Gives every other candidate a verdict against `baseline`, paired by case.

        Args:
            baseline: One of its candidates, or a production.
            margin: In the score's units: 0.02 asks for a win of two points, and -0.02 allows a loss of two.
            grader: The primary grader, by default the first. The others can only block or qualify a verdict.
            cluster: A column that groups related cases. "auto" takes `document` if there are ten or more.
            confidence: Holds for all the candidates at once.
            min_cases: With fewer pairs, a verdict is indicative only.
            score_range, lower_is_better: For function graders that do not declare them.
            labels: People's scores on a random sample, to correct a judge's bias.
            latency: Whether latency is a measure, as cost is.
            guard: A column, or several. A slice of it that is shown worse than the margin allows rules out promotion.
            floor: The score that a candidate must itself be shown to reach.
            count_tries: Allow for the candidates that were tried on these cases before. Turn it off for a standing
                check on each change, as in CI. `Lab.promote` counts them regardless.

        Example:
            run.compare("big@gpu", margin=-0.02)["small@gpu"].promotable
        """
        options = {
            "margin": margin,
            "grader": grader,
            "cluster": cluster,
            "confidence": confidence,
            "min_cases": min_cases,
            "score_range": score_range,
            "lower_is_better": lower_is_better,
            "labels": labels,
            "latency": latency,
            "guard": guard,
            "floor": floor,
            "count_tries": count_tries,
        }
        return compare_runs([self._read()], baseline, options)

    def wait(self, timeout: float | None = None) -> Run:
        """Returns once the run has ended, or after `timeout` seconds."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while time.monotonic() < deadline:
            if execution := active.get((self._store.path, self.id)):
                execution.join(0.2)
            elif self.status == RUNNING:
                time.sleep(0.2)
            else:
                break
        return self

    def cancel(self, *, grace: float | None = None, wait: bool = True) -> Run:
        """Stops the run, resumably. Nothing more is sent, and replies that are being paid for are waited for.

        Args:
            grace: Abandons them after so many seconds, which leaves their worst case in `at_risk`.
            wait: Whether to return only once the run has stopped.
        """
        self._store.require_writable()
        if execution := active.get((self._store.path, self.id)):
            execution.stop("It was cancelled.", grace)
            execution.join(None if wait else 0)
        elif self.status == RUNNING:
            raise EvalkitError(f"Run {self.id} is running in another process. Interrupt it there.")
        return self

    def _read(self) -> StoredRun:
        return StoredRun.find(self._store, self.id)

    def _plots(self, grader: str | None) -> Plots:
        return run_plots(self._read(), grader)

    def _report(self) -> Report:
        run = self._read()
        return run_report(run, run_view(run), run_plots(run))

    def _view(self) -> View:
        return run_view(self._read())
