"""The launcher: a lab's suites, models, runs and productions, in one widget."""

import threading
from typing import Any

import ipywidgets as w

from evalkit.api.lab import Lab
from evalkit.api.run import Run
from evalkit.core.errors import EvalkitError
from evalkit.widgets.controls import STYLE, catch_up, note, styled, tabs
from evalkit.widgets.models import Models
from evalkit.widgets.productions import Productions
from evalkit.widgets.runs import Runs
from evalkit.widgets.scripted import Scripted, source_of
from evalkit.widgets.suites import Suites

_TICK_S = 0.5


class _Guards(Scripted):
    script = source_of("guards.js")

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(lambda _widget, left, _buffers: catch_up(left["id"], left["text"]))


class Launcher(w.Box):  # type: ignore[misc]
    """While it is on screen, a thread keeps it up to date, whatever other cells or processes do to the lab."""

    def __init__(self, lab: Lab) -> None:
        self._title = f"Lab {lab.path.name} (read-only)" if lab.read_only else f"Lab {lab.path.name}"
        self._hidden = threading.Event()
        self._runs, self._trouble = Runs(lab), w.HTML()
        pages = {"Suites": Suites(lab, self._watch), "Models": Models(lab), "Runs": self._runs}
        self._tabs = tabs(pages | {"Production": Productions(lab)})
        heading = styled(w.HTML(f"<style>{STYLE}</style>{note(self._title)}"), "lab")
        super().__init__([heading, self._tabs, self._trouble, styled(_Guards(), "guards")], _view_count=0)
        styled(self, "launcher")
        self.add_class("mathjax_ignore").add_class("tex2jax_ignore")
        self.observe(self._keep_time, "_view_count")
        self._tabs.observe(lambda _: self.refresh(), "selected_index")

    def __repr__(self) -> str:
        return f"The launcher of {self._title}. It needs a running notebook."

    def refresh(self) -> None:
        """Reads the lab again."""
        try:
            self._tabs.children[self._tabs.selected_index].refresh()
            self._trouble.value = ""
        except EvalkitError as error:
            self._trouble.value = note(str(error), "bad")

    def close(self) -> None:
        self._hidden.set()
        super().close()

    def _watch(self, run: Run, launch: str, margin: str) -> None:
        self._runs.enter(run, launch, margin)
        self._tabs.selected_index = self._tabs.children.index(self._runs)

    def _keep_time(self, views: Any) -> None:
        def tick(hidden: threading.Event) -> None:
            while not hidden.wait(_TICK_S):
                self.refresh()

        self._hidden.set()
        if views.new:
            self._hidden = threading.Event()
            threading.Thread(target=tick, args=(self._hidden,), name="evalkit-launcher", daemon=True).start()
