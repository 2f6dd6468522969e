"""The Runs tab: the list, and one run's page."""

import threading
import time
from dataclasses import replace

import ipywidgets as w
import pandas as pd

from evalkit.api.lab import Lab
from evalkit.api.run import Run
from evalkit.core.status import COMPLETED, RUNNING
from evalkit.display.format import spending
from evalkit.display.view import View
from evalkit.store.results import has_errors
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.cases import Cases
from evalkit.widgets.controls import (
    Column,
    Needs,
    button,
    field,
    given,
    needed,
    note,
    number,
    row,
    show,
    styled,
    tabs,
)
from evalkit.widgets.decision import Decision, Export
from evalkit.widgets.run_list import RunList
from evalkit.widgets.wording import card


class Runs(Column):
    def __init__(self, lab: Lab) -> None:
        self._lab, self._calls = lab, StandIn.for_lab(lab)
        self._lock = threading.RLock()  # clicks and the launcher's clock arrive on different threads
        self._run: Run | None = None
        self._drawn: object = None
        self._next_draw = 0.0
        self._listing = RunList(lab, self.enter)
        self._progress, self._summary = styled(w.HTML(), "progress"), w.HTML()
        self._outcome, self._results, self._decision, self._export = Outcome(), Cases(), Decision(lab), Export("run")
        self._stop_button = button("Stop", self._stop, "danger")
        self._budget = field("Total budget, USD", classes="narrow inline")
        self._resume_button = button("Resume", self._resume, "primary")
        self._out_of_budget = False
        self._to_resume = Needs(self._resume_button, self._missing_to_resume, *needed(self._budget))
        self._parts = styled(tabs({"Cases": self._results, "Compare": self._decision, "Report": self._export}), "inner")
        controls = (self._progress, self._stop_button, self._budget, self._resume_button, self._to_resume)
        top = styled(row(button("‹ Runs", self._leave), *controls), "top")
        self._page = Column(top, self._summary, self._outcome, self._parts)
        super().__init__(self._listing, self._page)
        show(self._page, False)  # the list is drawn when its tab is chosen, since scoring large runs takes time

    def enter(self, run: Run, launch: str = "", margin: str = "") -> None:
        with self._lock:
            self._run, self._drawn, self._outcome.value, self._parts.selected_index = run, None, launch, 0
            self._results.enter(run)
            self._decision.enter(run, margin)
            self._export.enter(self._calls.get_run(run.id), f"run-{run.id}.html")
            self.refresh()
            show(self._listing, False)
            show(self._page)

    def refresh(self) -> None:
        with self._lock:
            history = self._lab.runs
            if self._run and len(own := history[history["id"] == self._run.id]):
                self._draw(self._run, own.iloc[0])
            else:
                self._run = None
                self._listing.take(history)
                show(self._page, False)
                show(self._listing)

    def _leave(self) -> None:
        with self._lock:
            self._run = None
            self.refresh()

    def _draw(self, run: Run, state: pd.Series) -> None:
        progress, running = run.progress, state["status"] == RUNNING
        version = (state["status"], str(state["finished_at"]))
        if version != self._drawn or (running and time.monotonic() > self._next_draw):
            began = time.monotonic()
            self._view, self._fallen = run._view(), "" if running else _regressions(run)
            self._results.refresh()
            if version != self._drawn:
                self._decision.follow(is_running=running)
                self._offer_controls(run, state)
            # A large run is read less often, so that watching it takes little of its time.
            self._drawn, self._next_draw = version, time.monotonic() + max(1, 20 * (time.monotonic() - began))
        view = self._view
        if running:  # the bar and the card give one reading of the spend
            now = progress or state
            view = replace(view, facts={**view.facts, "cost": spending(now.spent, now.at_risk, run.budget)})
        elsewhere = note("It is running in another process, and can be stopped only there." if running else "")
        self._progress.value = progress.html() if running and progress else elsewhere
        self._summary.value = card(view) + self._fallen
        show(self._stop_button, running and progress and not self._lab.read_only)

    def _offer_controls(self, run: Run, state: pd.Series) -> None:
        status = state["status"]
        resumable = status != RUNNING and (status != COMPLETED or has_errors(self._lab._store, run.id))
        for control in (self._budget, self._resume_button, self._to_resume):
            show(control, resumable)
        self._out_of_budget = "higher budget" in (run.stop_reason or "")
        self._budget.value = "" if run.budget is None or self._out_of_budget else str(run.budget)
        self._resume_button.description = "Retry errors" if status == COMPLETED else "Resume"
        self._to_resume.check()

    def _missing_to_resume(self) -> str:
        if self._lab.read_only:
            return "The lab is read-only."
        return "Enter a higher budget." if self._out_of_budget and not given(self._budget) else ""

    def _stop(self) -> None:
        with self._outcome.action("Stopping…"):
            assert self._run
            run, progress = self._calls.get_run(self._run.id), self._run.progress
            insists = progress is not None and progress.note.startswith("stopping")
            self._outcome.make(run.cancel(grace=0, wait=False) if insists else run.cancel(wait=False))
        self.refresh()

    def _resume(self) -> None:
        with self._outcome.action("Resuming…"):
            assert self._run
            options = {"budget": number("The budget", self._budget.value), "wait": False, "progress": False}
            self._outcome.make(self._calls.resume(self._run.id, **options))
        self.refresh()


def _regressions(run: Run) -> str:
    fallen = run.regressions
    status = "regression" if fallen["significant"].any() else "within noise"
    return View("Worse than in the previous run", status, tables={"": fallen}).html() if len(fallen) else ""
