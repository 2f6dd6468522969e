"""What a race says in its display and its plots."""

from dataclasses import replace

import numpy as np
import pandas as pd

from evalkit.comparison.explanation import note
from evalkit.comparison.paired import Measure
from evalkit.comparison.verdict import Finding
from evalkit.core.rounding import dollars, percent
from evalkit.display.plots import Plots, lines
from evalkit.display.view import View
from evalkit.engine.results import StoredRun, weighted_mean
from evalkit.reports.run import run_plots, run_view
from evalkit.stats.race import OPENING, look_sizes
from evalkit.store.records import CHEAPEST

SAVING_PER = 1000


def means_by_look(race: StoredRun) -> pd.DataFrame:
    order = np.argsort(race.turns)
    means, weights = race.case_scores(0)[:, order], race.weights[order]
    sizes = look_sizes(len(order))
    if race.outcome and OPENING in race.outcome.planned:  # or those that went no further would not show
        sizes = tuple(sorted({OPENING, *sizes}))
    rows = [
        (size, name, weighted_mean(means[index, :size], weights[:size]))
        for size in sizes
        for index, name in enumerate(race.candidates)
        if size <= race.planned[index, :, 0].sum()
    ]
    return pd.DataFrame(rows, columns=["cases", "candidate", "mean"])


def race_plots(race: StoredRun, grader: str | None = None) -> Plots:
    return {
        "race": lambda ax: lines(ax, means_by_look(race), "cases", "The race, look by look", race.graders[0]),
        **run_plots(race, grader),
    }


def cost_measure(finding: Finding) -> Measure | None:
    return next((each for each in finding.expenses if each.measure == "cost" and each.n), None)


def race_view(race: StoredRun, leader: Finding | None) -> View:
    outcome, asked = race.outcome, race.plan.race
    if not (asked and outcome and outcome.over):
        return run_view(race)
    question = f"a margin of {asked.margin:g} against {asked.baseline}"
    if leader and leader.promotable:
        answer = f"{leader.name} clears {question}" + (f": {note(leader)}." if note(leader) else ".")
        cost = cost_measure(leader)
        if cost and cost.candidate_value < cost.baseline_value:
            ours, theirs = SAVING_PER * cost.candidate_value, SAVING_PER * cost.baseline_value
            answer += f" It saves {dollars(theirs - ours)} on {SAVING_PER:,} outputs, out of {dollars(theirs)}."
    elif outcome.winner:
        answer = f"{outcome.winner} led, but cannot be promoted; the comparison says why."
    elif set(outcome.dropped.values()) == {"unpriced"}:
        answer = f"No cost could be compared with {asked.baseline}'s. A function reports its own in ek.Output(cost=)."
    else:
        answer = f"No {'cheaper ' if asked.goal == CHEAPEST else ''}candidate was shown to clear {question}."
    used, full = sum(outcome.planned), len(race.weights) * len(race.candidates)
    saving = f"It took {used:,} of the {full:,} outputs of a full run ({percent(used / full)})."
    view = run_view(race, "Race")
    return replace(view, lead=f"{answer} {saving} {view.lead}".strip())
