"""What the plots and reports of a comparison are made of."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from evalkit.comparison import Findings
from evalkit.comparison.explanation import rounding_of
from evalkit.comparison.slices import by_column, watched
from evalkit.core import __version__
from evalkit.core.rounding import dollars
from evalkit.core.spec import listed
from evalkit.decisions.evidence import Entrant
from evalkit.display import plots
from evalkit.display.case_browser import Browser
from evalkit.display.format import formatted
from evalkit.display.html import Report, missing
from evalkit.display.view import View
from evalkit.engine.results import StoredRun
from evalkit.reports import advice
from evalkit.reports.case import with_transcripts
from evalkit.reports.run import plan_sections, plans_in_full
from evalkit.stats.means import mean_interval

_LEVELS = {"baseline_value": "baseline", "candidate_value": "score"}
_MOST_SLICES = 30
_MOST_SLICED_COLUMNS = 5


def comparison_view(findings: Findings) -> View:
    options, verdicts = findings.options, findings.verdicts
    promotable = sum(verdict.promotable for verdict in verdicts.values())
    table = findings.table.drop(
        columns=["reason"] if any(each.note for each in verdicts.values()) else ["reason", "note"]
    )
    confidence = f"{100 * options.confidence:g}%"
    return View(
        title=f"Comparison with {options.baseline}",
        status=f"{promotable} of {len(verdicts)} promotable",
        facts={"grader": findings.primary.name, "margin": f"{options.margin:g}", "confidence": confidence},
        tables={"Verdicts": table.reset_index()},
        notes=[f"{name}: {verdict.reason}" for name, verdict in verdicts.items()],
    )


def comparison_plots(findings: Findings) -> plots.Plots:
    grader = findings.primary.name
    return {
        "differences": lambda ax: plots.differences(
            ax, findings.table, findings.options.baseline, grader, findings.options.margin
        ),
        "scores": lambda ax: plots.scores(ax, _scores(findings), grader),
        "cost": lambda ax: plots.cost(ax, _scores(findings), grader),
    }


def _scores(findings: Findings) -> pd.DataFrame:
    """Each candidate's primary mean over every case that it has a score for, and the mean cost of its outputs."""
    results, grid = findings.results, findings.primary
    bounds = None if grid.assumed else grid.bounds
    means = [mean_interval(own, results.weights, bounds, findings.clusters, findings.copies) for own in grid.scores]
    costs = (
        pd.to_numeric(results.frame.reindex(columns=["cost"])["cost"], errors="coerce")
        .groupby(results.candidate)
        .mean()
    )
    return pd.DataFrame(means, columns=["mean", "low", "high"]).assign(candidate=results.candidates, cost=costs)


def _verdicts(findings: Findings) -> list[View]:
    """The badge says whether a candidate may be promoted, which an improvement alone does not."""
    views = []
    for finding in advice.ranked(findings):
        found, rounding = findings.verdicts[finding.name], rounding_of(finding.primary, findings.options.margin)
        delta, low, high = map(rounding.signed, (found.delta, found.low, found.high))
        facts = {"cost of 1,000": dollars(1000 * cost.candidate_value)} if (cost := advice.cost_of(finding)) else {}
        facts |= {"difference": delta, "interval": f"{low} to {high}", "verdict": found.verdict}
        status = "promotable" if found.promotable else "not promotable"
        views.append(View(finding.name, status, facts, notes=[found.reason], lead=found.note))
    return views


def _slices(findings: Findings, sizes: Counter[str]) -> list[View]:
    """`by()` for each column that is guarded, shows a loss, or has few values by `sizes`."""
    options, found = findings.options, findings.challengers
    guarded = [*listed(options.guard), *findings.context.guarded]
    losing = [loss.slice.column for each in found.values() for loss in each.losses]
    columns = dict.fromkeys([*guarded, *losing, *(column for column, size in sizes.items() if size <= _MOST_SLICES)])
    shown, rest = list(columns)[:_MOST_SLICED_COLUMNS], list(columns)[_MOST_SLICED_COLUMNS:]
    pairings, tables = {name: each.pairing for name, each in found.items()}, {}
    for column in shown:
        table = by_column(findings.results, pairings, column, options.confidence).sort_values("delta", kind="stable")
        tables[f"By {column}"] = table.drop(columns="p_value").rename(columns=_LEVELS)
    notes = ["The worst come first.", *(f"by({column!r}) has one more table." for column in rest)]
    return [View("Slices", tables=tables, notes=notes)] if tables else []


def headed(report: Report, findings: Findings, plot: str) -> Report:
    """A run's report, opened by the verdicts of a comparison within it, and with one of its own plots."""
    return dataclasses.replace(
        report,
        about=dataclasses.replace(report.about, notes=()),
        headline=advice.headline(findings),
        answer=advice.answer(findings),
        findings=_verdicts(findings),
        plots={plot: report.plots[plot], "differences": comparison_plots(findings)["differences"]},
        browser=dataclasses.replace(report.browser, baseline=findings.options.baseline),
    )


def comparison_report(findings: Findings, runs: Sequence[StoredRun], entrants: Sequence[Entrant]) -> Report:
    """`runs` are those behind the findings, if a lab still has them."""
    results, view = findings.results, comparison_view(findings)
    table = results.frame.assign(
        candidate=results.candidates[results.candidate],
        case_id=results.cases[results.case],
        grader=results.graders[results.grader],
        score=results.score,
    )
    sizes = Counter(each.column for each in watched(results, ()))
    if results.dataset is None:
        cases = (
            table.filter(list(dict.fromkeys(["case_id", "input", "expected", *sizes])))
            .groupby("case_id", sort=False)
            .first()
        )
    else:
        cases = results.dataset
    labels = findings.options.labels
    options = {**vars(findings.options), "labels": None if labels is None else f"{len(labels):,} rows"}
    recipe = json.dumps(options, indent=2, ensure_ascii=False, default=str)
    gaps = missing(table, 0 if findings.context.boundaries else len(results.candidates) * len(results.cases))
    if runs:
        regressions, spend, reproduction = plan_sections(runs)
        sections, recipe = [regressions, spend, gaps, reproduction], f"{recipe}\n{plans_in_full(runs)}"
    else:
        facts = {
            "candidates": ", ".join(results.candidates),
            "graders": ", ".join(results.graders),
            "evalkit": __version__,
        }
        facts["hash of the scores"] = hash_of(table[["candidate", "case_id", "grader", "score"]])
        sections = [gaps, View("How to reproduce", facts=facts)]
    return Report(
        about=View(view.title, facts={**view.facts, "cases": f"{len(results.cases):,}"}),
        headline=advice.headline(findings),
        answer=advice.answer(findings),
        findings=_verdicts(findings),
        plots=_worth_showing(findings),
        sections=[_measures(findings), *_slices(findings, sizes), *sections],
        recipe=recipe,
        browser=Browser(
            with_transcripts(table, entrants if runs else ()),
            cases.reset_index(),
            findings.primary.name,
            findings.options.baseline,
            findings.primary.lower_is_better,
        ),
    )


def _worth_showing(findings: Findings) -> plots.Plots:
    """The plot of cost holds the scores too."""
    spare = "scores" if (costs := _scores(findings)["cost"]).notna().all() and costs.any() else "cost"
    return {kind: plot for kind, plot in comparison_plots(findings).items() if kind != spare}


def _measures(findings: Findings) -> View:
    measures = findings.measures.rename(columns={"measure": "grader", **_LEVELS})
    graded = measures["grader"].isin(findings.results.graders)
    tables = {"Graders, on paired cases": measures[graded]}
    for name, own in measures[~graded].groupby("grader", sort=False):
        write = "cost" if name == "cost" else ""
        levels = {"baseline": formatted(write, own["baseline"]), "its own": formatted(write, own["score"])}
        caption = "Cost of one output" if name == "cost" else "Seconds for one output"
        tables[caption] = own[["candidate"]].assign(**levels, shown=own["shown"])
    return View("Scores", tables=tables, notes=["A positive delta is better, whichever way the grader runs."])


def hash_of(table: pd.DataFrame) -> str:
    return hashlib.sha256(table.to_csv(index=False, lineterminator="\n").encode(errors="backslashreplace")).hexdigest()
