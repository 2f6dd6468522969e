"""What a run says in its display, its plots and its report."""

import dataclasses
import json
from collections.abc import Sequence

import orjson
import pandas as pd
lazy from matplotlib.axes import Axes

from evalkit.core.errors import not_found
from evalkit.core.rounding import Rounding, contrasted, percent, rounded
from evalkit.core.spec import to_json
from evalkit.core.status import ERRORS, RUNNING
from evalkit.core.words import counted
from evalkit.decisions.evidence import entrants_of
from evalkit.decisions.regressions import means_over_runs, model_changes, regressions
from evalkit.display import plots
from evalkit.display.case_browser import Browser
from evalkit.display.format import spending, text_of
from evalkit.display.html import Report, missing
from evalkit.display.view import View
from evalkit.engine.results import StoredRun
from evalkit.graders.base import details_with
from evalkit.graders.labels import Label, confusions
from evalkit.reports.case import with_transcripts
from evalkit.store import datasets
from evalkit.store.records import PLAIN
from evalkit.store.runs import answered_by

LEAST_COVERAGE = 0.9
"""A headline ranks only those that have this share of their scores."""

_NO_VERDICT = "A lead is not yet a verdict: run.compare(baseline) tests whether one candidate may replace another."


def run_view(run: StoredRun, kind: str = "Run") -> View:
    state, table = run.state(), run.scores
    spend = _with_unknown(spending(state.spent, state.at_risk, state.budget), run)
    shown = "candidate grader mean low high corpus passed total errors not_run cost".split()
    facts = {"dataset": datasets.record(run.store, run.dataset).name or "its own", "cost": spend}
    if run.plan.limit:
        facts["limit"] = f"{run.plan.limit:,} of {len(run.turns):,} cases"
    if run.notes:
        facts["notes"] = run.notes
    changes = [] if state.status == RUNNING else [*_falls(run), *other_models(run)]
    return View(
        title=f"{kind} {run.id}" + (f" ({run.name})" if run.name else ""),
        status=state.status,
        facts=facts,
        tables={"Scores": table[[column for column in shown if column in table]]},
        notes=[*changes, *_caveats(run)],
        lead=state.stop_reason or "",
    )


def _with_unknown(spend: str, run: StoredRun) -> str:
    """A function that reports no cost may have spent anything."""
    functions = [form["name"] for form in run.plan.candidates if "function" in form]
    answered = run.scores[run.scores["candidate"].isin(functions) & (run.scores["scored"] > 0)]
    unknown = answered["candidate"][answered["cost"].isna()].unique()
    return f"unknown for {', '.join(unknown)}; otherwise {spend}" if len(unknown) else spend


def _falls(run: StoredRun) -> list[str]:
    falls = regressions(run).sort_values("significant", ascending=False, kind="stable")
    return [
        f"{fall['candidate']}, {fall['grader']}: got worse since run {fall['previous_run']}, "
        f"from {' to '.join(contrasted(fall['previous'], fall['current']))}, "
        + ("which is more than chance." if fall["significant"] else "which may be chance.")
        for fall in falls.head(6).to_dict("records")
    ]


def other_models(run: StoredRun) -> list[str]:
    """A sentence for each model that was not answered for by the same one throughout, or as in its last run."""
    named = answered_by(run.store, run.id)
    notes = {
        asked: f"More than one model answered for {asked}: {', '.join(names)}."
        for asked, names in named.items()
        if len(names) > 1
    }
    for change in model_changes(run, named):
        notes[change.asked] = (
            f"Another model answered for {change.asked}: {', '.join(change.now)}, "
            f"where run {change.previous_run} had {', '.join(change.before)}."
        )
    return list(notes.values())


def _caveats(run: StoredRun) -> list[str]:
    table = run.scores
    notes = [
        f"{row['candidate']}, {row['grader']}: {row['scored']:,} of {row['total']:,} scored, "
        f"{counted(row['errors'], 'error')}. The full mean could be anywhere from "
        f"{' to '.join(contrasted(row['floor'], row['ceiling']))}."
        for row in table[table["scored"] < table["total"]].head(6).to_dict("records")
    ]
    if table["errors"].any():
        reasons = run.grades["reason"][run.grades["status"].isin(ERRORS)].value_counts()
        notes.append(f"The commonest error ({counted(reasons.iloc[0], 'row')}): {reasons.index[0]!s:.300}")
    if cut := table.drop_duplicates("candidate")["cut_off"].sum():
        notes.append(f"A token limit cut off {counted(cut, 'output')}.")
    for row in table.drop_duplicates("candidate").to_dict("records"):
        if ends := [f"{row[end]:,} {end}" for end in ("filtered", "refused", "unfinished") if row[end]]:
            notes.append(
                f"{row['candidate']} had replies that ended early, and are graded as they came: {', '.join(ends)}."
            )
    if "machine_references" in table:
        share = table["machine_references"].iloc[0]
        notes.append(f"{percent(share)} of the references came from translation memory or machine translation.")
    return notes


def label_results(run: StoredRun, grader: str | None = None) -> pd.DataFrame:
    """The grades of that grader, or of the first that compares classes."""
    if grader is not None and grader not in run.graders:
        raise not_found("grader", grader, run.graders)
    grader = grader or next((row["grader"] for row in details_with(run.grades, "predicted")), "")
    return run.grades[run.grades["grader"] == grader]


def confusion_plot(run: StoredRun, grader: str | None, candidate: str | None) -> plots.Plots:
    candidate = run.candidates[0] if candidate is None else candidate
    if candidate not in run.candidates:
        raise not_found("candidate", candidate, run.candidates)

    def confusion(ax: Axes) -> None:
        counts = confusions(label_results(run, grader), candidate)
        plots.confusion(ax, counts, f"Classes of {candidate}", "its answer", "the reference")

    return {"confusion": confusion}


def run_plots(run: StoredRun, grader: str | None = None) -> plots.Plots:
    if grader is not None and grader not in run.graders:
        raise not_found("grader", grader, run.graders)
    name = grader or next(iter(run.graders), "")
    own = run.scores[run.scores["grader"] == name]

    def costed() -> pd.DataFrame:
        return own.assign(cost=own["candidate"].map(run.grades.groupby("candidate")["cost"].mean()))

    def history() -> pd.DataFrame:
        return means_over_runs(run, run.plan.graders[run.graders.index(name)])

    return {
        "scores": lambda ax: plots.scores(ax, own, name),
        "cost": lambda ax: plots.cost(ax, costed(), name),
        "history": lambda ax: plots.lines(ax, history(), "run", "Scores over runs", name),
        **(confusion_plot(run, grader, None) if any(g.form["type"] == Label.type for g in run.plan.graders) else {}),
    }


def run_report(run: StoredRun, view: View, figures: plots.Plots) -> Report:
    """`view` and `figures` are the run's own, which differ by its kind."""
    browser = run_browser(run)
    headline, findings = _standing(run.scores[run.scores["grader"] == browser.primary], browser.lower_is_better)
    drops, spend, reproduction = plan_sections([run])
    facts = {**view.facts, "started": f"{pd.Timestamp(run.started_at):%Y-%m-%d %H:%M} UTC"}
    notes = [_NO_VERDICT] if len(findings) > 1 else []
    if drops.tables:
        notes += drops.notes
    return Report(
        about=dataclasses.replace(view, facts=facts, notes=notes),
        headline=headline,
        findings=findings,
        plots={kind: plot for kind, plot in figures.items() if kind != "history"},
        sections=[
            View("Scores", tables=view.tables, notes=view.notes),
            drops,
            spend,
            missing(browser.results),
            reproduction,
        ],
        recipe=plans_in_full([run]),
        browser=browser,
    )


def run_browser(run: StoredRun) -> Browser:
    graders, cases = run.plan.graders, datasets.frame(run.store, run.dataset)
    results = with_transcripts(run.results() if graders else run.outputs(), entrants_of([run]))
    if not graders:
        return Browser(results, cases)
    return Browser(results, cases, graders[0].name, run.candidates[0], graders[0].lower_is_better)


def _standing(table: pd.DataFrame, lower_is_better: bool) -> tuple[str, list[View]]:
    """A headline and the leading candidates, from the primary grader's scores."""
    corpus = "corpus" in table and table["corpus"].notna().any()
    column = "corpus" if corpus else "mean"
    table = table.assign(value=table[column], thin=table["scored"] < LEAST_COVERAGE * table["total"])
    ranked = table.dropna(subset="value").sort_values(["thin", "value"], ascending=[True, lower_is_better])
    if ranked.empty:
        return "Nothing has been scored", []
    findings = []
    for row in ranked.head(6).to_dict("records"):
        write = Rounding.of(row["mean"], row["low"], row["high"]).plain
        facts = {"corpus": rounded(row["value"])} if corpus else {}
        facts |= {"mean": write(row["mean"]), "95% interval": f"{write(row['low'])} to {write(row['high'])}"}
        facts["scored"] = f"{row['scored']:,} of {row['total']:,}"
        findings.append(View(row["candidate"], "too few scores" if row["thin"] else "", facts))
    grader = ranked["grader"].iloc[0]
    headline = _lead(ranked[~ranked["thin"]], f"corpus {grader}" if corpus else grader, lower_is_better)
    thin = table["candidate"][table["thin"]]
    if len(thin) == len(table):
        return f"Too few scores to go by: {table['scored'].sum():,} of {table['total'].sum():,}", findings
    if len(thin):
        return f"{headline}; too few scores for {thin.iloc[0] if len(thin) == 1 else f'{len(thin)} others'}", findings
    return headline + (", but scores are missing" if (table["scored"] < table["total"]).any() else ""), findings


def _lead(ranked: pd.DataFrame, measure: str, lower_is_better: bool) -> str:
    """The first leads only if its interval is clear of every other."""
    if ranked.empty:
        return ""
    best, others = ranked.iloc[0], ranked.iloc[1:]
    if others.empty:
        return f"{best['candidate']} scores {rounded(best['value'])} on {measure}"
    clear = best["high"] < others["low"] if lower_is_better else best["low"] > others["high"]
    if clear.all():
        return f"{best['candidate']} leads with {rounded(best['value'])} on {measure}"
    rival = others[~clear].iloc[0]
    first, second = contrasted(best["value"], rival["value"])
    return f"No clear leader on {measure}: {best['candidate']} has {first} and {rival['candidate']} {second}"


def plan_sections(runs: Sequence[StoredRun]) -> tuple[View, View, View]:
    """The sections on regressions, spend, and how to reproduce the runs."""
    return _regressions(runs), _spend(runs), _reproduction(runs)


def plans_in_full(runs: Sequence[StoredRun]) -> str:
    return json.dumps(
        {f"run {run.id}": orjson.loads(to_json(run.plan.form())) for run in runs}, indent=2, ensure_ascii=False
    )


def _regressions(runs: Sequence[StoredRun]) -> View:
    if all(run.kind != PLAIN for run in runs):
        return View("Regressions", notes=["Only plain runs are checked against earlier ones."])
    drops = pd.concat([regressions(run) for run in runs], ignore_index=True)
    if drops.empty:
        return View("Regressions", notes=["None, against the previous run of the same cases and grader, if any."])
    note = f"Means that got worse since the previous run: {len(drops)}. Significantly: {drops['significant'].sum()}."
    return View("Regressions", tables={"Regressions": drops}, notes=[note])


def _spend(runs: Sequence[StoredRun]) -> View:
    facts = {}
    for run in runs:
        state = run.state()
        facts[f"run {run.id} spent"] = _with_unknown(spending(state.spent, state.at_risk, state.budget), run)
    requests = pd.concat([run.requests() for run in runs]).assign(requests=1)
    if requests.empty:
        return View("Spend", facts=facts, notes=["No request went through the lab."])
    by_model = requests.groupby(["candidate", "role", "model", "endpoint"], sort=False, dropna=False)
    table = by_model[["requests", "input_tokens", "output_tokens", "cost"]].sum()
    guessed = requests["estimated"].sum()
    notes = [f"Requests without a known cost, which count at their worst case: {guessed:,}."] if guessed else []
    return View("Spend", facts=facts, tables={"By model": table}, notes=notes)


def _reproduction(runs: Sequence[StoredRun]) -> View:
    dataset, plan = datasets.record(runs[0].store, runs[0].dataset), runs[0].plan
    facts = {
        "dataset": f"{dataset.name}, version {dataset.version}" if dataset.name else "the run's own",
        "hash": dataset.hash,
        "repeats": str(plan.repeats),
        "seed": str(plan.seed),
        **plan.versions,
    }
    parts = [("candidate", form["name"], form) for run in runs for form in run.plan.candidates]
    parts += [("grader", each.name, {**each.form, "signature": each.signature}) for each in plan.graders]
    unlisted = ("name", "code")  # a function's code is a page of hashes, which the settings in full have
    rows = [
        (part, name, text_of({key: value for key, value in form.items() if key not in unlisted and value is not None}))
        for part, name, form in parts
    ]
    return View(
        "How to reproduce", facts=facts, tables={"Plan": pd.DataFrame(rows, columns=["part", "name", "settings"])}
    )
