"""What a rules run says in its display, its plots and its report."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import pandas as pd

from evalkit.candidates.base import HELD
from evalkit.candidates.showing import HALF, HIDDEN, SHOWN
from evalkit.core.rounding import Rounding, percent
from evalkit.core.words import counted
from evalkit.display.format import rule_in_words
from evalkit.display.html import Report
from evalkit.display.plots import Plots, intervals
from evalkit.display.view import View
from evalkit.engine.results import StoredRun
from evalkit.engine.verdicts import BROKE, FIXED, Pairs, Verdicts
from evalkit.graders.judges.rules import rule_text
from evalkit.reports.run import run_plots, run_report, run_view

_MOST_TAGS = 5
_MOST_RULES = 8
_SHOWN = "example_pass_rate low high rule_pass_rate unreadable_rate empty_candidate_rate cost_per_example".split()
_JOB = ["candidate", "case_id", "repeat"]


def rules_view(verdicts: Verdicts) -> View:
    view, summary = run_view(verdicts.run, "Rules run"), verdicts.summary
    notes = []
    for name, row in zip(verdicts.names.values(), summary.to_dict("records"), strict=True):
        if row["echo_rate"] > 0:
            notes.append(f"{name}: {percent(row['echo_rate'])} of the outputs repeat a rule, and so fail it.")
        if name.arm == HALF and pd.notna(row["shown_rule_pass_rate"] + row["withheld_rule_pass_rate"]):
            notes.append(
                f"{name}: {percent(row['shown_rule_pass_rate'])} of the shown rules pass, "
                f"and {percent(row['withheld_rule_pass_rate'])} of the withheld."
            )
    table = summary[_SHOWN]
    if (summary["passed"] + summary["failed"] < summary["examples"]).any():
        table.insert(0, "decided", summary["passed"] + summary["failed"])
        table.insert(0, "examples", summary["examples"])
    return replace(view, tables={"Arms": table}, notes=[*notes, *view.notes])


def rules_plots(verdicts: Verdicts, grader: str | None = None) -> Plots:
    title = "Rules shown against rules hidden"
    return {
        "arms": lambda ax: intervals(ax, _pass_rates(verdicts), title, "share that pass"),
        **run_plots(verdicts.run, grader),
    }


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """With each arm under the name that it ran as."""
    return table.assign(arm=table["candidate"] + ": " + table["arm"]) if "candidate" in table else table


def _pass_rates(verdicts: Verdicts) -> pd.DataFrame:
    """Each arm's examples, its rules, and its rules under the commonest tags."""
    summary, tags = _named(verdicts.summary.reset_index()), _named(verdicts.by_tag)
    common = tags.groupby("tag")[["passed", "failed"]].sum().sum(axis=1).nlargest(_MOST_TAGS).index
    rates = [
        summary.assign(row="examples", value=summary["example_pass_rate"]),
        summary[["arm"]].assign(row="all rules", value=summary["rule_pass_rate"]),
        tags[tags["tag"].isin(common)].rename(columns={"tag": "row", "pass_rate": "value"}),
    ]
    return pd.concat(rates).rename(columns={"arm": "series"}).astype({"value": float})


def rules_report(verdicts: Verdicts) -> Report:
    report = run_report(verdicts.run, rules_view(verdicts), rules_plots(verdicts))
    results = _with_missions(report.browser.results, verdicts.run)
    report = replace(report, browser=replace(report.browser, results=results))
    tags = _named(verdicts.by_tag).pivot_table("pass_rate", "tag", "arm", sort=False)
    failed = _named(verdicts.by_rule).pivot_table("failed", "text", "arm", aggfunc="sum", sort=False)
    totals = failed.sum(axis=1)
    worst = failed.loc[totals[totals > 0].nlargest(_MOST_RULES).index].rename(_in_words(verdicts)).rename_axis("rule")
    tables = _filled({"Share of rules that pass, by tag": tags, "Failures of the most failed rules": worst})
    if not tables:
        return report
    scores, *others = report.sections
    return replace(report, sections=[scores, _section("Rules", tables), *others])


def _in_words(verdicts: Verdicts) -> dict[str, str]:
    """A reader's wording for each rule, by the wording that a model is shown."""
    return {rule_text(rule): rule_in_words(rule) for case in verdicts.run.cases() for rule in case.rules or ()}


def _with_missions(results: pd.DataFrame, run: StoredRun) -> pd.DataFrame:
    """With the reason why each output was `held`, and the `trail` of steps that led to it."""
    outputs = run.outputs()
    held = outputs.loc[outputs["finish_reason"] == HELD, [*_JOB, "reason"]].rename(columns={"reason": "held"})
    trails: dict[tuple[object, ...], list[tuple[str, str, str]]] = {}
    for step in run.requests(texts=True).dropna(subset="step").fillna({"reply": "", "error": ""}).to_dict("records"):
        trail = trails.setdefault(tuple(step[key] for key in _JOB), [])
        trail.append((step["step"], step["model"], step["reply"] or step["error"]))
    trail_column = [tuple(trails.get(job, ())) for job in results[_JOB].itertuples(index=False, name=None)]
    return results.merge(held, how="left", on=_JOB).assign(trail=pd.Series(trail_column, dtype=object))


def with_changes(report: Report, verdicts: Verdicts) -> Report:
    """The report, opened by the rules that each arm fixed and broke."""
    rivals = verdicts.rivals(HIDDEN)
    pairs = {
        verdicts.names[base].candidate: verdicts.paired(base, others, len(rivals)) for base, others in rivals.items()
    }
    notes = [f"Examples that pass: {', '.join(_passing(verdicts))}."]
    report = replace(report, about=replace(report.about, notes=notes), answer={})  # no arm is up for promotion
    pairs = {candidate: own for candidate, own in pairs.items() if len(own.by_arm)}
    if len(rivals) > 1:
        baselines = {name: base for base, others in reversed(rivals.items()) for name in (base, *others)}
        report = replace(
            report,
            findings=[card for candidate, own in pairs.items() for card in _cards(candidate, own)],
            browser=replace(report.browser, baseline=next(iter(rivals)), baselines=baselines),
        )
    changes = [_changes(candidate, own, _in_words(verdicts)) for candidate, own in pairs.items()]
    return replace(report, headline=_headline(list(pairs.values())), sections=[*changes, *report.sections])


def _passing(verdicts: Verdicts) -> Iterator[str]:
    """A rate over the few examples that were decided would read as the whole arm's."""
    for name, row in zip(verdicts.run.candidates, verdicts.summary.to_dict("records"), strict=True):
        if undecided := row["examples"] - row["passed"] - row["failed"]:
            low, high = percent(row["example_pass_floor"]), percent(row["example_pass_ceiling"])
            yield f"{name} {low} to {high} ({undecided:,} of {row['examples']:,} undecided)"
        else:
            yield f"{name} {percent(row['example_pass_rate'])}"


def _headline(pairs: list[Pairs]) -> str:
    if not pairs:
        return "No rule is decided both in the hidden arm and in another"
    effects = pd.concat([own.by_arm for own in pairs])
    arm = SHOWN if SHOWN in effects.index else effects.index[0]
    own = effects[effects.index == arm]
    subject = "Showing the rules" if arm == SHOWN else f"The {arm} arm"
    among = f", over {len(own)} candidates" if len(own) > 1 else ""
    rules = counted(own["rules"].sum(), "rule")
    return f"{subject} fixed {own[FIXED].sum():,} and broke {own[BROKE].sum():,} of {rules}{among}"


def _cards(candidate: str, pairs: Pairs) -> Iterator[View]:
    for arm, row in pairs.by_arm.to_dict("index").items():
        figures = row["delta"], row["low"], row["high"]
        delta, low, high = map(Rounding.of(*figures).signed, figures)
        facts = {FIXED: f"{row[FIXED]:,}", BROKE: f"{row[BROKE]:,}", "share of rules": delta}
        yield View(f"{candidate}: {arm}", facts=facts | {"interval": f"{low} to {high}"})


def _changes(candidate: str, pairs: Pairs, in_words: dict[str, str]) -> View:
    tables = {"Against hidden, rule by rule": pairs.by_arm, "By tag": pairs.by_tag}
    tables = {caption: table.drop(columns=["baseline_rate", "pass_rate"]) for caption, table in tables.items()}
    changes = pairs.changes.assign(text=lambda table: table["text"].map(in_words))
    columns = ["case_id", "repeat"] if changes["repeat"].any() else ["case_id"]
    for arm, change in product(pairs.by_arm.index, (BROKE, FIXED)):
        own = changes.loc[(changes["arm"] == arm) & (changes["change"] == change), [*columns, "text", "reason"]]
        caption = f"The {arm} arm {change} {counted(len(own), 'rule')}"
        tables[caption] = own.rename(columns={"text": "rule"}).reset_index(drop=True)
    note = (
        "Intervals are clustered by example, and hold for all of a table's rows at once. A case that fails in both "
        "arms is tied, whatever its rules did: the filter Rules, under Cases, finds every change."
    )
    title = f"What changed for {candidate}" if candidate else "What changed"
    return View(title, tables=_filled(tables), notes=[note])


def _filled(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return {caption: table for caption, table in tables.items() if len(table)}


def _section(title: str, tables: dict[str, pd.DataFrame]) -> View:
    return View(next(iter(tables)) if len(tables) == 1 else title, tables=tables)  # a lone table has no caption
