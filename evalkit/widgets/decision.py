"""From a run to a decision: compare with a baseline, promote, export the report."""

import ipywidgets as w

from evalkit.api.comparison import Comparison
from evalkit.api.lab import Lab
from evalkit.api.race import RaceRun
from evalkit.api.run import Run
from evalkit.comparison.slices import NOT_CATEGORIES
from evalkit.core.errors import PromotionRefused
from evalkit.core.files import expanded
from evalkit.core.status import COMPLETED
from evalkit.decisions.promotion import check_possible
from evalkit.display.view import View
from evalkit.reports import advice
from evalkit.store.records import PLAIN
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.controls import Column, Needs, button, field, given, needed, note, number, offer, row, show, watch
from evalkit.widgets.wording import card, in_screen_words

_EARLIER_RUNS = 5
_NO_GUARD = "(no column)"
_HINT = "A margin below zero allows that much loss. A floor is a score to reach. A guard checks each value of a column."


class Decision(Column):
    def __init__(self, lab: Lab) -> None:
        self._lab, self._calls = lab, StandIn.for_lab(lab)
        self._baseline, self._margin = w.Dropdown(description="Baseline"), field("Margin", "0", classes="narrow")
        self._guard, self._floor = w.Dropdown(description="Guard"), field("Floor", classes="narrow")
        self._margins: dict[int, str] = {}
        self._is_running = True
        self._verdicts, self._promotion, self._why_not = Outcome(), Outcome(), w.HTML()
        self._candidate, self._to = w.Dropdown(description="Candidate"), field("Production name")
        self._promote_button, self._export = button("Promote", self._promote, "primary"), Export("comparison")
        promoting = row(self._candidate, self._to, self._promote_button)
        self._next = Column(promoting, self._why_not, self._promotion, self._export)
        hint = w.HTML(note(_HINT))
        question = [self._baseline, self._margin, self._floor, self._guard]
        self._obstacle, compare = "", button("Compare", self._compare, "primary")
        self._to_compare = Needs(compare, lambda: self._obstacle)
        super().__init__(row(*question, compare, self._to_compare), hint, self._verdicts, self._next)
        for control in question:
            control.observe(self._withdraw, "value")
        watch([self._candidate, *needed(self._to)], self._check)

    def enter(self, run: Run, margin: str) -> None:
        """`margin` is what the run was started with, if it was just now. A plain run stores none."""
        self._run, self._baselines = run, self._possible_baselines(run)
        self._comparison: Comparison | None = None
        offer(self._baseline, list(self._baselines))
        columns = [column for column in run.dataset.columns if column not in NOT_CATEGORIES]
        offer(self._guard, [_NO_GUARD, *columns])
        self._guard.value, self._floor.value = _NO_GUARD, ""
        race = run.plan["options"]
        self._baseline.value = race.get("baseline", next(iter(self._baselines), None))
        margin = self._margins.setdefault(run.id, margin)
        self._margin.value, self._to.value = str(race.get("margin", margin)), run.dataset.name or ""
        self._withdraw()

    def follow(self, *, is_running: bool) -> None:
        """The run as it is drawn has changed. Its live status may be ahead of that, and would offer Compare early."""
        self._is_running = is_running
        self._withdraw()

    def _withdraw(self, _change: object = None) -> None:
        self._verdicts.value = self._promotion.value = ""
        self._promote_button.disabled, self._comparison, self._obstacle = True, None, ""
        if not self._baselines:
            self._obstacle = "There is nothing to compare with. Run two candidates, or another on this suite."
        elif self._is_running:
            self._obstacle = "Wait for the run to end."
        self._to_compare.check()
        show(self._next, False)

    def _possible_baselines(self, run: Run) -> dict[str, tuple[int, str | StandIn]]:
        """By label, the run that has each baseline's results: this one, or one of the latest on the same cases."""
        found: dict[str, tuple[int, str | StandIn]] = {}
        if run.kind == PLAIN:
            record = self._lab.promotions
            for name in record["name"][(record["dataset"] == run.dataset.name) | record["name"].isin(run.candidates)]:
                if run.candidates != [name]:
                    found[f"{name} (in production)"] = run.id, self._calls.get_production(name)
        if len(run.candidates) > 1:
            found |= {name: (run.id, name) for name in run.candidates}
        if run.kind == PLAIN:
            runs = self._lab.runs
            alike = (runs["dataset_id"] == run.dataset.id) & (runs["kind"] == PLAIN) & (runs["status"] == COMPLETED)
            for earlier in runs["id"][alike & (runs["id"] < run.id)].tolist()[::-1][:_EARLIER_RUNS]:
                found |= {f"{name} (run {earlier})": (earlier, name) for name in self._lab.get_run(earlier).candidates}
        return found

    def _compare(self) -> None:
        self._withdraw()
        with self._verdicts.action("Comparing…"):
            source, baseline = self._baselines[self._baseline.value]
            options: dict[str, object] = {"margin": number("The margin", self._margin.value) or 0}
            if (floor := number("The floor", self._floor.value)) is not None:
                options["floor"] = floor
            if self._guard.value != _NO_GUARD:
                options["guard"] = self._guard.value
            if source == self._run.id:
                self._call = self._calls.get_run(source).compare(baseline, **options)
            else:
                self._call = self._calls.compare([source, self._run.id], baseline=baseline, **options)
            self._comparison = comparison = self._verdicts.make(self._call)
            if self._run.kind == PLAIN:  # a race's own card names its winner
                self._verdicts.add(_advice(comparison))
            self._verdicts.add(card(comparison._view()))
            offer(self._candidate, list(comparison))
            winner = self._run.winner if isinstance(self._run, RaceRun) else None
            is_offered = winner in self._candidate.options
            self._candidate.value = winner if is_offered else advice.ranked(comparison.findings)[0].name
            self._check()
            self._export.enter(self._call, f"comparison-{self._run.id}.html")
            show(self._next)

    def _check(self) -> None:
        if self._comparison is not None and self._candidate.value is not None:
            why_not = self._against(self._comparison, self._candidate.value)
            self._why_not.value, self._promote_button.disabled = note(why_not, "warn"), bool(why_not)

    def _against(self, comparison: Comparison, name: str) -> str:
        if not comparison[name].promotable:
            return f"{name} cannot be promoted. {in_screen_words(comparison[name].reason)}"
        if self._lab.read_only:
            return "The lab is read-only."
        if not (to := given(self._to)):
            return "Enter a production name."
        try:
            is_new = check_possible(self._lab._store, comparison._entrants, name, comparison.baseline, to)
        except PromotionRefused as refusal:
            return in_screen_words(str(refusal))
        return "" if is_new else f"{name} is already in production as {to}."

    def _promote(self) -> None:
        with self._promotion.action("Checking the evidence…"):
            name = self._candidate.value
            production = self._promotion.make(self._calls.promote(self._call, name, to=self._to.value.strip()))
            self._promotion.say(f"{name} is now version {production.version} of {production.name}.")
            self._promote_button.disabled = True
            self._baselines |= self._possible_baselines(self._run)
            self._baseline.unobserve(self._withdraw, "value")  # new options move its value away and back
            offer(self._baseline, list(self._baselines))
            self._baseline.observe(self._withdraw, "value")


def _advice(comparison: Comparison) -> str:
    """What the report's first screen says."""
    parts = [f"{heading}: {words}" for heading, words in advice.answer(comparison.findings).items()]
    return View(advice.headline(comparison.findings), notes=parts).html()


class Export(Column):
    def __init__(self, noun: str) -> None:
        self._path, self._outcome = field(f"File for the {noun}'s report"), Outcome()
        export = button("Export report", self._export)
        self._replace = button("Replace it", self._write, "danger")
        needs = Needs(export, lambda: "" if given(self._path) else "Name the file.", *needed(self._path))
        super().__init__(row(self._path, export, self._replace, needs), self._outcome)
        watch([self._path], self._withdraw)

    def enter(self, subject: StandIn, path: str) -> None:
        self._subject, self._path.value = subject, path
        self._withdraw()

    def _withdraw(self) -> None:
        self._outcome.value, self._replace.disabled = "", True
        show(self._replace, False)

    def _export(self) -> None:
        path = expanded(self._path.value.strip())
        if not path.is_file():
            self._write()
            return
        self._outcome.value = note(f"{path.resolve()} exists already. Give another name, or replace it.", "warn")
        self._replace.disabled = False
        show(self._replace)

    def _write(self) -> None:
        self._withdraw()
        with self._outcome.action("Writing…"):
            written = self._outcome.make(self._subject.report(self._path.value.strip()))
            self._outcome.say(f"Wrote {written.resolve()}. It opens in any browser, with no network.")
