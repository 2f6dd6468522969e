"""The form that launches a run: choose, see the estimate, confirm."""

from collections.abc import Callable

import ipywidgets as w

from evalkit.api.dataset import Dataset
from evalkit.api.lab import Lab
from evalkit.api.run import Run
from evalkit.core.errors import InputError
from evalkit.engine.estimate import Estimate
from evalkit.widgets.calls import Outcome, StandIn, ek
from evalkit.widgets.controls import (
    Chips,
    Column,
    Needs,
    button,
    field,
    given,
    needed,
    note,
    number,
    offer,
    row,
    show,
    styled,
    watch,
)

PLAIN, RACE, RULES = "Plain run", "Race", "Rules arms"
_KINDS = {
    PLAIN: "Every candidate answers every case.",
    RACE: "Asks only the candidates that could win, and ends once the answer is known.",
    RULES: "Each candidate, with each case's rules hidden from it and shown to it.",
}
_GOALS = {"Highest score": "best", "Lowest cost": "cheapest"}
_GRADERS = {
    "expected": "Exact Contains Numeric Label Choice JsonFields ChrF Bleu",
    "expected_calls": "ToolCalls",
    "input": "Regex Judge Placeholders Tags Numbers",
}
"""By the column that they cannot do without."""


def saved_candidates(lab: Lab) -> list[str]:
    return list(dict.fromkeys([*lab.promotions["name"], *lab.candidates["name"], *lab.workflows["name"]]))


class RunForm(Column):
    def __init__(self, lab: Lab, on_start: Callable[[Run, str, str], object]) -> None:
        self._lab, self._calls, self._on_start, self._suite = lab, StandIn.for_lab(lab), on_start, ""
        self._columns: list[str] = []
        self._foreseen: Estimate | None = None
        self._kind, self._about = w.ToggleButtons(options=list(_KINDS)), w.HTML()
        self._saved, self._graders = Chips(), Chips()
        self._targets = field("Candidates, separated by commas", "model@server, other@server", classes="wide")
        self._judge, self._pattern = field("Judge", "model@server"), field("Pattern", r"\d+")
        self._rubric = field("Rubric", "The answer is correct and polite.", classes="wide")
        self._baseline = w.Dropdown(description="Baseline")
        self._goal = w.Dropdown(description="Goal", options=_GOALS)
        self._margin = field("Margin", "0", classes="narrow")
        self._budget, self._name = field("Budget, USD", "a hard cap", classes="narrow"), field("Run name", "optional")
        self._batch = w.Checkbox(description="In batches: half price on OpenAI and Anthropic, and may take a day")
        self._batch.indent, self._batch.layout.width = False, "auto"
        self._graders_title, self.outcome = w.HTML(), Outcome()
        self._grading = styled(Column(self._graders_title, self._graders), "tight")
        self._estimate_button = button("Estimate", self._estimate, "primary end")
        self._start_button = button("Start run", self._start, "primary")
        self._saved_row = styled(row(w.HTML(note("Saved", "label")), self._saved), "top")
        self._controls = Chips(["placebo", "half"])
        self._controls_row = styled(row(w.HTML(note("Control arms", "label")), self._controls), "top")
        self._settings = row(self._pattern, self._judge, self._rubric)
        needed(self._targets, self._pattern, self._judge, self._rubric)
        self._to_estimate = Needs(self._estimate_button, self._missing_to_estimate)
        self._to_start = Needs(self._start_button, self._missing_to_start)
        terms = (self._goal, self._baseline, self._margin, self._budget, self._name)
        super().__init__(
            styled(row(self._kind, self._about), "top"),
            styled(Column(self._targets, self._saved_row), "tight"),
            self._grading,
            self._controls_row,
            self._settings,
            self._batch,
            row(*terms, self._estimate_button, self._start_button),
            styled(row(self._to_start), "end"),
            self.outcome,
        )
        choices = (self._kind, self._saved, self._targets, self._graders, self._controls, self._batch)
        watch([*choices, *self._settings.children, *terms], self._changed)

    def refresh(self) -> None:
        self._saved.offer(saved_candidates(self._lab))
        show(self._saved_row, self._saved.children)

    def enter(self, suite: Dataset) -> None:
        self._suite, self._columns = suite.name, suite.columns
        offer(self._kind, [kind for kind in _KINDS if kind != RULES or "rules" in suite.columns])
        if len(endpoints := self._lab.endpoints["name"]):
            self._targets.placeholder = f"model@{endpoints.iloc[0]}, other@{endpoints.iloc[-1]}"
        first = "The cases' own come first." if "grader" in suite.columns else "The first that you pick is the primary."
        usable = [names for column, names in _GRADERS.items() if column in suite.columns]
        self._graders.offer(" ".join(usable).split())
        if "expected" not in suite.columns:
            first += " More are offered for a suite with expected answers."
        self._graders_title.value = note(f"Graders. {first}", "label")
        self._changed()

    def _changed(self) -> None:
        """Any change withdraws the estimate, so that what is confirmed is what was seen."""
        kind = self._kind.value or PLAIN
        graders = [] if kind == RULES else self._graders.value
        self._foreseen, self.outcome.value, self._about.value = None, "", note(_KINDS[kind])
        offer(self._baseline, self._candidates())
        self._margin.placeholder = "a 2% loss" if kind == RACE and self._goal.value == "cheapest" else "0"
        show(self._goal, kind == RACE)
        show(self._baseline, kind == RACE)
        show(self._batch, kind != RACE)
        show(self._margin, kind != RULES)
        show(self._grading, kind != RULES)
        show(self._controls_row, kind == RULES)
        show(self._pattern, "Regex" in graders)
        show(self._rubric, "Judge" in graders)
        show(self._judge, "Judge" in graders or kind == RULES)
        show(self._settings, {"Regex", "Judge"} & set(graders) or kind == RULES)
        self._to_estimate.check()
        self._to_start.check()

    def _missing_to_estimate(self) -> str:
        kind, graders = self._kind.value, self._graders.value
        if not self._candidates():
            return "Enter a model as model@server, or save a candidate under Models and pick it here."
        if kind == RACE and len(self._candidates()) < 2:
            return "A race takes two candidates or more."
        if kind != RULES and not graders and not {"grader", "target_lang"} & set(self._columns):
            return "Pick a grader."
        blank = [each for each in self._settings.children if each.layout.display != "none" and not given(each)]
        return f"Enter the {blank[0].description.lower()}." if blank else ""

    def _missing_to_start(self) -> str:
        if self._foreseen is None:
            return self._missing_to_estimate() or "See the estimate first."
        if self._foreseen.worst_case and not given(self._budget):
            return "This run costs money. Enter a budget, and estimate again."
        return self._name_taken()

    def _name_taken(self) -> str:
        """With a name that is taken, the call would give that run's stored results and run nothing."""
        runs = self._lab.runs
        same = runs["id"][runs["name"] == self._name.value.strip()]
        return f"Run {same.iloc[0]} has this name. Give another, or none." if len(same) else ""

    def _candidates(self) -> list[str]:
        typed = filter(None, map(str.strip, self._targets.value.split(",")))
        return list(dict.fromkeys([*self._saved.value, *typed]))

    def _chosen_graders(self) -> list[StandIn] | None:
        settings = {"Regex": [self._pattern.value], "Judge": [self._judge.value.strip(), self._rubric.value]}
        return [getattr(ek, name)(*settings.get(name, [])) for name in self._graders.value] or None

    def _rules_options(self) -> dict[str, object]:
        arms = ["hidden", "shown", *self._controls.value] if self._controls.value else None
        return {"judge": self._judge.value.strip(), "arms": arms}

    def _spending(self) -> dict[str, object]:
        in_batches = self._batch.value and self._kind.value != RACE
        return {"budget": number("The budget", self._budget.value), "batch": in_batches or None}

    def _estimate(self) -> None:
        with self.outcome.action("Estimating…"):
            candidates, spending = self._candidates(), self._spending()
            if self._kind.value == RULES:
                call = self._calls.estimate(self._suite, candidates, **self._rules_options(), **spending)
            else:
                graders, margin = self._chosen_graders(), number("The margin", self._margin.value)
                call = self._calls.estimate(self._suite, candidates, graders=graders, margin=margin, **spending)
            self._foreseen = foreseen = self.outcome.make(call)
            self.outcome.add(foreseen._repr_html_())
        self._to_start.check()

    def _start(self) -> None:
        run = None
        with self.outcome.action("Starting…"):
            if taken := self._name_taken():  # by another cell, since the estimate
                raise InputError(taken)
            candidates, graders = self._candidates(), self._chosen_graders()
            terms = {**self._spending(), "name": self._name.value.strip() or None}
            options = {**terms, "wait": False, "progress": False}
            if self._kind.value == RULES:
                call = self._calls.verify_rules(self._suite, candidates, **self._rules_options(), **options)
            elif self._kind.value == RACE:
                margin = number("The margin", self._margin.value)
                question = {"baseline": self._baseline.value, "goal": self._goal.value, "margin": margin}
                call = self._calls.race(self._suite, candidates, **question, graders=graders, **options)
            else:
                call = self._calls.run(self._suite, candidates, graders=graders, **options)
            run = self.outcome.make(call)
        if run:
            launch = self.outcome.value
            self._name.value = ""
            self._changed()  # so that a second click pays nothing
            self._on_start(run, launch, "" if self._kind.value == RULES else self._margin.value)
