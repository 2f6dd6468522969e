"""The list of runs, each with its candidates and their primary scores."""

from collections.abc import Callable

import pandas as pd

from evalkit.api.lab import Lab
from evalkit.api.run import Run
from evalkit.core.status import RUNNING
from evalkit.display.format import formatted, local_time
from evalkit.widgets.listing import Listing

_MOST_NAMED = 6


class RunList(Listing):
    def __init__(self, lab: Lab, on_open: Callable[[Run], object]) -> None:
        self._lab = lab
        # The list is drawn twice a second, so a run is read only once. Its times tell whether it is still the same.
        self._candidates: dict[str, list[str]] = {}
        self._scores: dict[tuple[str, str], str] = {}
        empty = "There are no runs yet. Open a suite to start one."
        super().__init__("run", self._columns, lambda run: on_open(lab.get_run(run["id"])), empty=empty)

    def take(self, runs: pd.DataFrame) -> None:
        for run, started in zip(runs["id"], runs["started_at"], strict=True):
            if started not in self._candidates:
                self._candidates[started] = self._lab.get_run(run).candidates
        kept = runs[["id", "name", "dataset", "kind", "status", "spent", "at_risk", "started_at", "finished_at"]]
        self.hold(kept.assign(candidates=[" ".join(self._candidates[at]) for at in runs["started_at"]])[::-1])

    def _columns(self, page: pd.DataFrame) -> pd.DataFrame:
        shown = page.fillna({"name": "", "dataset": ""}).rename(columns={"dataset": "suite"})
        shown["candidates and scores"] = page.apply(self._standing, axis=1)
        shown["started"] = local_time(page["started_at"])
        money = ["spent", "at_risk"] if page["at_risk"].any() else ["spent"]
        return shown[["id", "name", "suite", "status", "candidates and scores", *money, "started"]]

    def _standing(self, run: pd.Series) -> str:
        names = _listed(self._candidates[run["started_at"]])
        if run["status"] == RUNNING:
            progress = self._lab.get_run(run["id"]).progress
            return f"{progress.done:,} of {progress.total:,}: {names}" if progress else names
        version = (run["started_at"], str(run["finished_at"]))
        if version not in self._scores:
            self._scores[version] = _primary_scores(self._lab.get_run(run["id"]).scores) or names
        return self._scores[version]


def _primary_scores(scores: pd.DataFrame) -> str:
    primary = scores.drop_duplicates("candidate")
    parts = []
    for score, mean in zip(primary.to_dict("records"), formatted("mean", primary["mean"]), strict=True):
        partly = f" ({score['scored']:,} of {score['total']:,} scored)" if score["scored"] < score["total"] else ""
        parts.append(f"{score['candidate']} {mean}{partly}")
    return _listed(parts)


def _listed(parts: list[str]) -> str:
    named = " · ".join(parts[:_MOST_NAMED])
    return f"{named} and {len(parts) - _MOST_NAMED:,} more" if len(parts) > _MOST_NAMED else named
