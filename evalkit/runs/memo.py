"""What a run's plots and report are made of."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from evalkit.core.errors import not_found
from evalkit.core.status import COMPLETED
from evalkit.runs import scores
from evalkit.runs.plan import PLAIN
from evalkit.runs.tables import Tables
from evalkit.stats.means import mean_interval
from evalkit.views import plots
from evalkit.views.browser import Browser
from evalkit.views.cells import dollars, text_of
from evalkit.views.display import View
from evalkit.views.report import Memo, missing

if TYPE_CHECKING:
    from evalkit.runs.run import Run

_MOST_RUNS = 30


def run_plots(run: "Run", table: pd.DataFrame, grader: str | None) -> plots.Plots:
    """`table` is the run's scores."""
    names = table["grader"].unique().tolist()
    if grader is not None and grader not in names:
        raise not_found("grader", grader, names)
    name = grader or next(iter(names), "")
    own = table[table["grader"] == name]

    def costed() -> pd.DataFrame:
        costs = run._tables().results(texts=False).groupby("candidate")["cost"].mean()
        return own.assign(cost=own["candidate"].map(costs))

    return {
        "scores": lambda ax: plots.scores(ax, own, name),
        "cost": lambda ax: plots.cost(ax, costed(), name),
        "history": lambda ax: plots.lines(ax, _history(run, name), "run", "Scores over runs", name),
    }


def _history(run: "Run", grader: str) -> pd.DataFrame:
    """The means of this run's candidates, here and in the completed runs before it of the same cases and grader."""
    wanted, names = [form for form in run.plan["graders"] if form["name"] == grader], run.candidates
    earlier = """SELECT id FROM runs WHERE dataset = ? AND (id = ? OR id < ? AND status = ? AND kind = ?)
                 ORDER BY id DESC LIMIT ?"""
    rows = []
    for (run_id,) in run._store.tuples(earlier, run._dataset, run.id, run.id, COMPLETED, PLAIN, _MOST_RUNS):
        tables = Tables(run._store, run_id)
        for at, form in enumerate(tables.plan["graders"]):
            if wanted and scores.same_grader(form, wanted[0]):
                means, weights = tables.by_case(tables.results(texts=False), at), tables.cases["weight"].to_numpy()
                for name, own in zip(tables.candidates, means, strict=True):
                    rows += [(run_id, name, *mean_interval(own, weights, scores.scale_of(form)))] * (name in names)
                break
    return pd.DataFrame(rows, columns=["run", "candidate", "mean", "low", "high"])


def run_memo(run: "Run") -> Memo:
    view, table, plan = run._view(), run.scores, run.plan
    results = run.results if plan["graders"] else run.outputs
    primary = next(iter(plan["graders"]), {"name": None, "lower_is_better": False})
    headline, notes = _standing(table[table["grader"] == primary["name"]], primary["lower_is_better"])
    regressions, spend, recipe = records([run])
    gaps = missing(results, len(run.dataset) * len(run.candidates) * (run.kind == PLAIN))
    return Memo(
        about=View(
            view.title, view.status, {**view.facts, "started": f"{run.started_at:%Y-%m-%d %H:%M} UTC"}, lead=view.lead
        ),
        headline=headline,
        findings=[View("What this run shows", notes=[*notes, *regressions.notes])] if notes else [],
        plots={kind: plot for kind, plot in run._plots(table, None).items() if kind != "history"},
        sections=[View("Scores", tables=view.tables, notes=view.notes), regressions, spend, gaps, recipe],
        recipe=settings([run]),
        browser=Browser(
            results,
            run.dataset.cases,
            primary["name"],
            run.candidates[0] if plan["graders"] else None,
            primary["lower_is_better"],
        ),
    )


def _standing(table: pd.DataFrame, lower_is_better: bool) -> tuple[str, list[str]]:
    """A headline and its reasons, from the primary grader's scores. A ranking is not a verdict, and says so."""
    column = "corpus" if "corpus" in table and table["corpus"].notna().any() else "mean"
    ranked = table.dropna(subset=column).sort_values(column, ascending=lower_is_better, kind="stable")
    if ranked.empty:
        return "Nothing has been scored", []
    best = ranked.to_dict("records")[0]
    leaders = ranked["candidate"][ranked[column] == best[column]].tolist()
    score = f"{best[column]:.3g} on {'corpus ' * (column == 'corpus')}{best['grader']}"
    notes = [
        f"{row['candidate']} has a mean of {row['mean']:.3g} (95% interval {row['low']:.3g} to {row['high']:.3g}), "
        f"with {row['scored']:,} of {row['total']:,} outputs scored."
        for row in ranked.head(5).to_dict("records")
    ]
    partly = ", with scores missing" if (table["scored"] < table["total"]).any() else ""
    if len(table) == 1:
        return f"{leaders[0]} scores {score}{partly}", notes
    notes.append("A higher place is not yet a verdict. run.compare(baseline) tests whether one may replace another.")
    subject = f"{leaders[0]} leads" if len(leaders) == 1 else f"{len(leaders)} candidates share the lead"
    return f"{subject} at {score}{partly}", notes


def records(runs: Sequence["Run"]) -> tuple[View, View, View]:
    """The sections on regressions, spend, and how to reproduce the runs."""
    return _regressions(runs), _spend(runs), _reproduction(runs)


def settings(runs: Sequence["Run"]) -> str:
    return json.dumps({f"run {run.id}": run.plan for run in runs}, indent=2, ensure_ascii=False)


def _regressions(runs: Sequence["Run"]) -> View:
    if all(run.kind != PLAIN for run in runs):
        return View("Regressions", notes=["Only plain runs are checked against earlier ones."])
    drops = pd.concat([run.regressions for run in runs], ignore_index=True)
    if drops.empty:
        return View("Regressions", notes=["No mean is worse than in an earlier run of the same cases and grader."])
    note = f"Means that are worse than in the previous run: {len(drops)}, {drops['significant'].sum()} significantly."
    return View("Regressions", tables={"Regressions": drops}, notes=[note])


def _spend(runs: Sequence["Run"]) -> View:
    facts = {
        f"run {run.id}": dollars(run.cost) + (f" of a budget of {dollars(budget)}" if (budget := run.budget) else "")
        for run in runs
    }
    requests = pd.concat([run.requests for run in runs]).assign(requests=1)
    if requests.empty:
        return View("Spend", facts=facts, notes=["No request went through the lab."])
    by_model = requests.groupby(["candidate", "role", "model", "endpoint"], sort=False, dropna=False)
    table = by_model[["requests", "input_tokens", "output_tokens", "cost"]].sum()
    guessed = requests["estimated"].sum()
    notes = [f"Requests without a known cost, which count at their worst case: {guessed:,}."] if guessed else []
    return View("Spend", facts=facts, tables={"By model": table}, notes=notes)


def _reproduction(runs: Sequence["Run"]) -> View:
    dataset, plan = runs[0].dataset, runs[0].plan
    facts = {
        "dataset": f"{dataset.name}, version {dataset.version}" if dataset.name else "the run's own",
        "hash": dataset.hash,
        **{name: str(plan[name]) for name in ("repeats", "seed")},
        **plan["versions"],
    }
    parts = [("candidate", form["name"], form) for run in runs for form in run.plan["candidates"]]
    parts += [("grader", each["name"], {**each["form"], "signature": each["signature"]}) for each in plan["graders"]]
    rows = [
        (part, name, text_of({key: value for key, value in form.items() if key != "name" and value is not None}))
        for part, name, form in parts
    ]
    return View(
        "How to reproduce", facts=facts, tables={"Plan": pd.DataFrame(rows, columns=["part", "name", "settings"])}
    )
