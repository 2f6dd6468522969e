"""What the plots and report of a meta-evaluation are made of."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from evalkit.agreement.checkers import Agreement
from evalkit.agreement.measures import labels_of
from evalkit.core import __version__
from evalkit.core.rounding import Rounding, contrasted, rounded
from evalkit.display import plots
from evalkit.display.case_browser import Browser
from evalkit.display.html import Report
from evalkit.display.view import View
from evalkit.engine.results import StoredRun
from evalkit.reports.comparison import hash_of
from evalkit.reports.judgements import remarks
from evalkit.reports.run import LEAST_COVERAGE, plan_sections, plans_in_full

_WIDE_GAP = 0.25
_HEADLINE_MEASURES = ["accuracy", "kendall", "serious_recall", "span_f1"]


def meta_plots(measured: Sequence[Agreement]) -> plots.Plots:
    """With one checker, its judgements against people's come first."""

    def agreement(ax: Any) -> None:
        table = pd.concat({each.name: each.table for each in measured}, names=["series", "row"]).reset_index()
        label = f"with {100 * measured[0].confidence:g}% intervals"
        plots.intervals(ax, table.assign(row=table["row"].str.replace("_", " ")), "Agreement with people", label)

    def human(ax: Any) -> None:
        name, items, counts = measured[0].name, measured[0].items, measured[0].confusion
        if counts.empty:
            plots.scatter(ax, items["score"], items["checker_score"], name)
        else:
            plots.confusion(ax, counts, f"{name} against people", "checker's label", "people's label")

    if len(measured) == 1:
        return {"human": human, "agreement": agreement}
    return {"agreement": agreement, "human": human}


def meta_report(
    view: View,
    measured: Sequence[Agreement],
    counts: pd.DataFrame,
    gaps: pd.DataFrame,
    gold_hash: str | None,
    run: StoredRun | None,
) -> Report:
    """`gaps` are the disagreements, the widest first. A sealed gold set has a hash, and a lab's checkers a run."""
    figures = {"agreement": meta_plots(measured)["agreement"]}
    figures |= {f"human, {one.name}": meta_plots([one])["human"] for one in measured}
    facts = {"checkers": ", ".join(str(one.name) for one in measured), "evalkit": __version__}
    if gold_hash:
        facts["hash of the gold set"] = gold_hash
    else:
        facts["hash of people's judgements"] = hash_of(measured[0].items[["id", "input", "output", "score", "label"]])
    tables = {caption: table for caption, table in view.tables.items() if caption != "Worst disagreements"}
    sections = [View("Agreement", tables=tables), View("What is missing", tables={"Items": counts}, notes=view.notes)]
    if run:
        _, spend, reproduction = plan_sections([run])
        sections += [spend, dataclasses.replace(reproduction, facts=facts | dict(run.plan.versions))]
    else:
        sections.append(View("How to reproduce", facts=facts))
    return Report(
        about=dataclasses.replace(view, tables={}, notes=()),
        headline=_headline(measured),
        findings=list(map(_card, measured)),
        plots=figures,
        sections=sections,
        recipe=plans_in_full([run]) if run else "",
        browser=_judgements(measured, gaps),
    )


def _main_measures(one: Agreement) -> pd.DataFrame:
    table = one.table.dropna(subset="value")
    return table.loc[[measure for measure in _HEADLINE_MEASURES if measure in table.index]]


def _is_thin(one: Agreement) -> bool:
    return one.counts["scored"] < LEAST_COVERAGE * one.counts["items"]


def _card(one: Agreement) -> View:
    facts = {}
    for measure, value, low, high in _main_measures(one).itertuples():
        write = Rounding.of(value, low, high).plain
        facts[measure.replace("_", " ")] = f"{write(value)} ({write(low)} to {write(high)})"
    notes = [f"It judged {one.counts['scored']:,} of the {one.counts['items']:,} items."]
    return View(str(one.name), "too few scores" if _is_thin(one) else "", facts, notes=notes)


def _headline(measured: Sequence[Agreement]) -> str:
    ranked, thin = [one for one in measured if not _is_thin(one)], [str(one.name) for one in measured if _is_thin(one)]
    if not ranked:
        most = max(one.counts["scored"] for one in measured)
        return f"Too few scores to go by: {most:,} of {len(measured[0].items):,} items"
    return _closest(ranked) + (f"; too few scores for {', '.join(thin)}" if thin else "")


def _closest(ranked: Sequence[Agreement]) -> str:
    """By the first measure that every checker has. One is closest only if a paired test puts it above the next."""
    shared = pd.DataFrame({at: _main_measures(one)["value"] for at, one in enumerate(ranked)}).dropna()
    if shared.empty:
        return "Agreement with people, measure by measure"
    measure = next(each for each in _HEADLINE_MEASURES if each in shared.index)
    values = shared.T[measure].sort_values(ascending=False, kind="stable")
    best, words = ranked[values.index[0]], measure.replace("_", " ")
    if len(ranked) == 1:
        return f"Against people, {best.name} has {words} {rounded(values.iloc[0])}"
    rival = ranked[values.index[1]]
    if best.less(rival)["low"].get(measure, 0) > 0:
        return f"Closest to people: {best.name}, with {words} {rounded(values.iloc[0])}"
    first, second = contrasted(values.iloc[0], values.iloc[1])
    return f"No checker is clearly closest to people: {best.name} has {words} {first} and {rival.name} {second}"


def _judgements(measured: Sequence[Agreement], gaps: pd.DataFrame) -> Browser:
    """People and checkers stand where a run has its candidates."""

    def side(name: str, items: pd.DataFrame, prefix: str, labels: pd.Series[str], status: Any) -> pd.DataFrame:
        judged = {"score": items[f"{prefix}score"], "label": labels.where(items[f"{prefix}label"].notna())}
        reason = [remarks(item, prefix) for item in items.to_dict("records")]
        return pd.DataFrame({"candidate": name, "case_id": items["id"], **judged, "reason": reason, "status": status})

    gold = measured[0].items
    sides = [side("people", gold, "", labels_of(gold)[0], "gold")]
    for one in measured:
        name, items = one.name, one.items
        wide = gaps["id"][(gaps["checker"] == name) & (gaps["gap"].abs() >= _WIDE_GAP)]
        human, checker = labels_of(items)
        differs = items["id"].isin(wide) | (human.notna() & checker.notna() & (human != checker))
        status = differs.map({True: "disagrees", False: "agrees"}).where(items["scored"], "no score")
        sides.append(side(f"{name} (checker)" if name == "people" else name, items, "checker_", checker, status))
    order = pd.Index(gaps["id"]).append(pd.Index(gold["id"])).unique()
    cases = gold.set_index("id").loc[order].filter(["system", "input", "expected", "output", "other_output"])
    note = (
        "The widest gaps come first. A checker disagrees where its label differs, or where it ranks an item "
        f"{100 * _WIDE_GAP:.0f} percentiles or more from where people do."
    )
    return Browser(
        pd.concat(sides, ignore_index=True), cases.rename_axis("case_id").reset_index(), note=note, reference="people"
    )
