"""A run's cases in the launcher, shown by the case browser that its report has."""

import ipywidgets as w
import traitlets

from evalkit.api.run import Run
from evalkit.display.view import templates
from evalkit.reports.run import run_browser
from evalkit.store.records import ASK, RULES
from evalkit.widgets.controls import Column, button, note, row, show
from evalkit.widgets.scripted import Scripted, source_of

_MOST_UNASKED = 10_000
"""More results than this take seconds to read and send, and would hold up the rest of the run's page."""


class CaseBrowser(Scripted):
    """The page holds every result, so filtering and paging go on while the kernel is busy."""

    script = templates().get_template("browser.js").render() + source_of("cases.js")
    frame = traitlets.Unicode(templates().get_template("widget.html").render()).tag(sync=True)
    content = traitlets.Dict().tag(sync=True)


class Cases(Column):
    def __init__(self) -> None:
        self._browser, self._size = CaseBrowser(), w.HTML()
        self._offer = row(button("Show the cases", self._ask), self._size)
        super().__init__(self._offer, self._browser)

    def enter(self, run: Run) -> None:
        stored = run._read()
        results = int(stored.planned.sum()) * max(1, len(stored.graders))
        self._run, self._wanted, self._browser.content = run, results <= _MOST_UNASKED, {}
        self._size.value = note(f"There are {results:,} results, which take a moment to load.")
        show(self._offer, not self._wanted)

    def refresh(self) -> None:
        """Reads the results again. The filters stay as they are, unless the run is another."""
        if self._wanted:
            run = self._run
            browser = run._report().browser if run.kind in (ASK, RULES) else run_browser(run._read())
            self._browser.content = {"run": run.id, "cases": browser.compressed()}

    def _ask(self) -> None:
        if not self._wanted:
            self._wanted, self._size.value = True, note("Loading…")
            self.refresh()
            show(self._offer, False)
