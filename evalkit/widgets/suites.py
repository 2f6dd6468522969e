"""The Suites tab: the list, and one suite's page."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w
import pandas as pd

from evalkit.api.lab import Lab
from evalkit.api.run import Run
from evalkit.core.status import RUNNING
from evalkit.core.words import counted
from evalkit.display.format import local_time, short, text_of
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.controls import Column, Needs, button, note, row, show, styled, tabs, texts, watch
from evalkit.widgets.listing import Listing
from evalkit.widgets.new_suite import NewSuite
from evalkit.widgets.run_form import RunForm
from evalkit.widgets.trial import Trial


class Suites(Column):
    """`on_start` is given a run that has been launched, the HTML of its call, and the margin that was typed."""

    def __init__(self, lab: Lab, on_start: Callable[[Run, str, str], object]) -> None:
        self._lab, self._name = lab, ""
        self._outcome, self._title = Outcome(), w.HTML()
        self._listing = Listing(
            "suite",
            lambda page: page.assign(updated=local_time(page["updated"]))[["id", "name", "cases", "updated"]],
            lambda suite: self.enter(suite["name"]),
            button("New suite", lambda: self._go(self._new_page), "primary", disabled=lab.read_only),
            button("Try a prompt", lambda: self._go(self._trial_page), disabled=lab.read_only),
            empty="There are no suites yet. Make one from your cases, and connect a server under Models.",
        )
        self._cases = Listing("case", _beginnings, self._open_case)
        self._case, self._form, self._trial = w.HTML(), RunForm(lab, on_start), Trial(lab)
        self._case_page = Column(row(button("‹ Cases", lambda: self._open_case(None))), self._case)
        self._confirm = w.Text(description="Type delete to confirm")
        delete = button("Delete suite", self._delete, "danger")
        self._to_delete = Needs(delete, self._missing_to_delete, self._confirm)
        warning = note("Every version of this suite goes, with its runs and results. Spend and promotions stay.")
        parts = {
            "Run": self._form,
            "Cases": Column(self._cases, self._case_page),
            "Delete": Column(w.HTML(warning), row(self._confirm, delete, self._to_delete)),
        }
        self._parts = styled(tabs({"Cases": parts["Cases"]} if lab.read_only else parts), "inner")
        self._suite_page = self._page(self._title, self._parts)
        self._new_page = self._page(w.HTML(note("New suite", "title")), NewSuite(lab, self._outcome, self.enter))
        self._trial_page = self._page(w.HTML(note("Try a prompt", "title")), self._trial)
        self._pages = [self._listing, self._suite_page, self._new_page, self._trial_page]
        super().__init__(*self._pages, self._outcome)
        watch([self._form.outcome], lambda: setattr(self._outcome, "value", ""))
        self._parts.observe(lambda _: self._load_cases(), "selected_index")
        self._go(self._listing)

    def refresh(self) -> None:
        self._listing.hold(self._lab.datasets[["name", "id", "cases", "updated"]][::-1])
        self._form.refresh()
        self._trial.refresh()
        self._to_delete.check()

    def enter(self, name: str) -> None:
        suite = self._lab.get_dataset(name)
        self._name, self._confirm.value, self._parts.selected_index = name, "", 0
        self._title.value = note(name, "title") + note(f"{counted(len(suite), 'case')} · version {suite.version}")
        self._form.enter(suite)
        self._load_cases()
        self._go(self._suite_page)

    def _page(self, title: Any, body: Any) -> Any:
        return Column(styled(row(button("‹ Suites", lambda: self._go(self._listing)), title), "top"), body)

    def _go(self, page: Any) -> None:
        self.refresh()
        self._outcome.value = ""
        for other in self._pages:
            show(other, other is page)

    def _load_cases(self) -> None:
        self._cases.reset()
        self._open_case(None)
        if self._parts.titles[self._parts.selected_index] == "Cases":
            self._cases.hold(self._lab.get_dataset(self._name).cases)

    def _open_case(self, case: pd.Series | None) -> None:
        """In the list's place, since beneath it could be below the window."""
        self._case.value = "" if case is None else texts(case.dropna().to_dict())
        show(self._cases, case is None)
        show(self._case_page, case is not None)

    def _missing_to_delete(self) -> str:
        if self._confirm.value != "delete":
            return "This cannot be undone."
        runs = self._lab.runs
        going = runs["id"][(runs["dataset"] == self._name) & (runs["status"] == RUNNING)]
        return f"Run {going.iloc[0]} is using it. Stop that first." if len(going) else ""

    def _delete(self) -> None:
        with self._outcome.action():
            self._outcome.make(StandIn.for_lab(self._lab).delete_dataset(self._name, confirm=self._confirm.value))
            self._go(self._listing)
            self._outcome.say(f"Deleted {self._name}.")


def _beginnings(cases: pd.DataFrame) -> pd.DataFrame:
    return cases.iloc[:, :6].map(lambda value: short(text_of(value), 100))
