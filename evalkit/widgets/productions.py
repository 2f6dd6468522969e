"""The Production tab: what is in production, how it got there, and the way back."""

import threading

import ipywidgets as w
import pandas as pd

from evalkit.api.lab import Lab
from evalkit.core.spec import Form
from evalkit.display.format import local_time
from evalkit.display.view import table_html
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.controls import Column, Confirmed, button, note, row, show, styled, texts
from evalkit.widgets.listing import Listing


class Productions(Column):
    def __init__(self, lab: Lab) -> None:
        self._lab, self._name, self._drawn = lab, "", 0
        self._lock = threading.RLock()  # clicks and the launcher's clock arrive on different threads
        empty = "Nothing is in production yet. Open a run, compare its candidates, and promote one."
        self._listing = Listing("production", _dated, lambda current: self._enter(current["name"]), empty=empty)
        self._about, self._history, self._outcome = w.HTML(), w.HTML(), Outcome()
        self._back = Confirmed("Roll back", self._roll_back)
        top = styled(row(button("‹ Production", lambda: self._enter("")), styled(self._back, "end")), "top")
        self._page = Column(top, self._outcome, self._about, self._history)
        super().__init__(self._listing, self._page)

    def refresh(self) -> None:
        with self._lock:
            record = self._lab.promotions.rename(columns={"dataset": "suite"})[::-1]
            if self._name:
                self._draw(record[record["name"] == self._name])
            else:
                self._listing.hold(record[record["current"]][["name", "version", "candidate", "suite", "action", "at"]])
            show(self._listing, not self._name)
            show(self._page, self._name)

    def _enter(self, name: str) -> None:
        with self._lock:
            self._name, self._drawn, self._outcome.value = name, 0, ""
            self.refresh()

    def _draw(self, history: pd.DataFrame) -> None:
        if self._drawn == len(history):
            return
        self._drawn, current = len(history), self._lab.get_production(self._name)
        steps = map(_settings, current.workflow.get("steps", []))
        self._about.value = current._repr_html_() + "".join(steps)
        columns = "version action candidate baseline verdict delta low high suite at".split()
        self._history.value = note("History, newest first", "label") + table_html(_dated(history[columns]))
        earlier = current.evidence["replaces"]
        self._back.withdraw(f"Roll back to version {earlier}")
        show(self._back, earlier and not self._lab.read_only)

    def _roll_back(self) -> None:
        with self._outcome.action():
            current = self._outcome.make(StandIn.for_lab(self._lab).roll_back(self._name))
            self._outcome.say(f"{current.name} is back at version {current.version}, {current.evidence['candidate']}.")
        self.refresh()


def _settings(step: Form) -> str:
    headings = {"model": "Model", "system": "System prompt", "prompt": "Prompt", "max_tokens": "Token limit"}
    return texts({headings.get(part, part.capitalize()): value for part, value in step.items() if part != "name"})


def _dated(record: pd.DataFrame) -> pd.DataFrame:
    return record.assign(when=local_time(record["at"])).drop(columns="at")
