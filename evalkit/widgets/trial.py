"""Try one prompt by hand, and keep it as a case."""

import threading
from itertools import count

import ipywidgets as w

from evalkit.api.lab import Lab
from evalkit.core.rounding import dollars
from evalkit.widgets.calls import Outcome, StandIn
from evalkit.widgets.controls import (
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
    texts,
    watch,
)
from evalkit.widgets.run_form import saved_candidates

_NEW = "(a new suite)"


class Trial(Column):
    def __init__(self, lab: Lab) -> None:
        self._lab, self._calls, self._waiting = lab, StandIn.for_lab(lab), False
        self._prompt = field("Prompt", rows=3, classes="wide")
        self._candidate = w.Combobox(description="Candidate", placeholder="model@server", continuous_update=False)
        self._budget = field("Budget, USD", "optional", classes="narrow")
        self._expected = field("Expected answer", rows=2, classes="wide")
        self._suite, self._name = w.Dropdown(description="Suite"), field("Suite name")
        self._grader = w.Dropdown(description="Grader", options=["exact", "contains", "numeric"])
        self._ungraded = w.HTML(note("This suite's cases have no graders of their own. You pick those for each run."))
        self._answer, self._added = Outcome(), Outcome()
        send, add = button("Send", self._start, "primary"), button("Add to suite", self._add)
        self._to_send = Needs(send, self._missing_to_send, *needed(self._prompt, self._candidate))
        self._to_add = Needs(add, self._missing_to_add, self._suite, *needed(self._expected, self._name))
        adding = row(self._suite, self._name, self._grader, add, self._to_add)
        self._keeping = Column(self._expected, adding, self._ungraded)
        asking = row(self._candidate, self._budget, send, self._to_send)
        super().__init__(self._prompt, asking, self._answer, self._keeping, self._added)
        watch([self._prompt, self._candidate], self._withdraw)
        watch([self._suite], self._take_suite)
        self._withdraw()

    def refresh(self) -> None:
        self._candidate.options = saved_candidates(self._lab)
        offer(self._suite, [_NEW, *self._lab.datasets["name"]])

    def _withdraw(self) -> None:
        """A reply, and the answer taken from it, belong to the prompt that was sent."""
        self._answer.value = self._added.value = self._expected.value = ""
        show(self._keeping, False)

    def _takes_grader(self) -> bool:
        """One case's own grader would become the primary of a suite whose other cases have none."""
        return self._suite.value == _NEW or "grader" in self._lab.get_dataset(self._suite.value).columns

    def _take_suite(self) -> None:
        if self._suite.value:
            show(self._name, self._suite.value == _NEW)
            show(self._grader, self._takes_grader())
            show(self._ungraded, not self._takes_grader())

    def _missing_to_send(self) -> str:
        if self._waiting:
            return "To give up waiting, stop it under Runs."
        return "" if given(self._prompt) and given(self._candidate) else "Enter a prompt and a candidate."

    def _missing_to_add(self) -> str:
        if not given(self._expected):
            return "Enter the expected answer."
        if self._suite.value == _NEW and given(self._name) in (None, *self._lab.datasets["name"]):
            return "Give the suite a new name."
        return ""

    def _wait(self, *, waiting: bool) -> None:
        self._waiting = self._prompt.disabled = self._candidate.disabled = waiting
        self._to_send.check()

    def _start(self) -> None:
        """On a thread of its own, since the kernel hears no click, not even Stop, until this one is dealt with."""
        self._withdraw()
        self._wait(waiting=True)
        asked = (self._candidate.value.strip(), self._prompt.value)
        threading.Thread(target=self._ask, args=asked, name="evalkit-trial", daemon=True).start()

    def _ask(self, candidate: str, prompt: str) -> None:
        try:
            with self._answer.action("Waiting for the reply…", in_background=True):
                budget = number("The budget", self._budget.value)
                reply = self._answer.make(self._calls.try_prompt(candidate, prompt, budget=budget))
                facts = f"{dollars(reply['cost'])} · {reply['latency_s']:.1f} s"
                self._answer.add(texts({"Reply": reply["output"] or " "}) + note(facts))
                if prompt == self._prompt.value:
                    self._expected.value = reply["output"].strip()
                    show(self._keeping)
        finally:
            self._wait(waiting=False)

    def _add(self) -> None:
        with self._added.action():
            name, case = self._suite.value, {"input": self._prompt.value, "expected": self._expected.value}
            if self._takes_grader():
                case["grader"] = {"type": self._grader.value}
            if name == _NEW:
                name = self._name.value.strip()
                call = self._calls.add_dataset(name, [case])
            else:
                taken = set(self._lab.get_dataset(name).cases["case_id"])
                case["case_id"] = next(str(n) for n in count(len(taken) + 1) if str(n) not in taken)
                cases = self._calls.get_dataset(name).cases.convert_dtypes().to_dict("records")
                call = self._calls.add_dataset(name, cases + [case])  # noqa: RUF005
            suite = self._added.make(call)
            self._added.say(f"Added it to {name}, as case {len(suite):,} of version {suite.version}.")
            self._expected.value = self._name.value = ""
            show(self._keeping, False)
            self.refresh()
            self._suite.value = name
