"""Production workflows, and the only way to make one: evidence that holds when it is computed again."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from evalkit.analysis.comparison import Comparison
from evalkit.analysis.evidence import Source, compare_entrants, entrants_of
from evalkit.candidates.candidate import Candidate, read_candidate
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, InputError, NotFound, PromotionRefused, not_found
from evalkit.core.forms import Form, check_text, to_json
from evalkit.core.functions import alike
from evalkit.models.endpoints import Directory
from evalkit.readers.cases import read_cases
from evalkit.runs.estimate import estimate
from evalkit.runs.launch import Launch
from evalkit.runs.plan import CALL, Plan
from evalkit.runs.run import Run
from evalkit.store import runs
from evalkit.store.database import Store, now
from evalkit.views.display import Displayed, View

FEWEST_PAIRS = 30
LEAST_CONFIDENCE = 0.95


class Production(Displayed):
    """One version of a production workflow. Call it on new input, or give it to a run as a candidate."""

    def __init__(self, store: Store, name: str, functions: Mapping[str, Any], version: int | None = None) -> None:
        rows = store.rows("SELECT * FROM promotions WHERE name = ? ORDER BY id", name)
        if not rows:
            raise not_found("production workflow", name, names(store))
        versions = {row["version"]: row for row in rows if row["action"] == "promote"}
        self.name, self.version = name, int(rows[-1]["version"] if version is None else version)
        if self.version not in versions:
            raise not_found(f"version of {name!r} numbered", version, versions)
        self.workflow: Form = orjson.loads(versions[self.version]["form"])
        self.evidence: Form = orjson.loads(versions[self.version]["evidence"])
        self.promoted_at = pd.Timestamp(versions[self.version]["at"])
        self._store, self._functions = store, functions

    @property
    def candidate(self) -> Candidate:
        candidate = read_candidate({**self.workflow, "name": self.name}, self._functions)
        if not alike(candidate.producer.form(), self.workflow):
            raise InputError(f"The function behind {self.name!r} has changed since it was promoted. Promote it again.")
        return candidate

    def __call__(self, input: Any, *, budget: float | None = None, **columns: Any) -> str:
        """The output for one input. Its spend is logged, and capped by default at three times the worst case."""
        given = input if isinstance(input, Mapping) else {"input": input}
        cases = [Case.of(row) for row in read_cases([{**self.evidence["languages"], **given, **columns}]).rows]
        plan = Plan(
            kind=CALL,
            dataset=None,
            hash="",
            cases=cases,
            candidates=[self.candidate],
            graders=[],
            directory=Directory.of(self._store),
        )
        if budget is None and math.isfinite(worst_case := estimate(self._store, plan, None).worst_case):
            budget = 3 * worst_case
        run = Run(self._store, Launch(budget=budget, progress=False).start(self._store, plan))
        output, stop_reason = run.outputs.iloc[0], run.stop_reason
        runs.delete(self._store, run.id)  # its spend stays on record, and its texts do not
        if output["status"] != "answered" or output["finish_reason"] == "held":
            raise EvalkitError(f"{self.name!r} gave no output: {stop_reason or output['reason']}")
        return str(output["output"])

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """The workflow with its evidence, also written to `path` if one is given. `Lab.add_workflow` reads it."""
        exported = {"name": self.name, "version": self.version, "workflow": self.workflow, "evidence": self.evidence}
        text = orjson.dumps(exported, option=orjson.OPT_INDENT_2).decode()
        if path is not None:
            Path(path).write_text(text + "\n", "utf-8")
        return text

    def _view(self) -> View:
        evidence = self.evidence
        facts = {name: str(evidence[name]) for name in ("candidate", "baseline", "dataset", "margin")}
        return View(f"Production {self.name}", f"version {self.version}", facts, notes=[evidence["reason"]])


def names(store: Store) -> list[str]:
    return [name for (name,) in store.tuples("SELECT DISTINCT name FROM promotions")]


def promote(store: Store, given: Comparison, candidate: str, to: str) -> None:
    store.require_writable()
    check_text("to=", to)
    comparison = _recomputed(store, given)
    entrants = {entrant.label: entrant for entrant in comparison.context.source.entrants}
    if candidate not in entrants:
        raise PromotionRefused(str(not_found("candidate", candidate, comparison)))
    entrant = entrants[candidate]
    if "recorded" in entrant.form:
        raise PromotionRefused(
            f"{candidate!r} is recorded outputs, which cannot answer new input. Run its model instead."
        )
    with store.writing() as connection:  # held from the check to the write, so that two promotions cannot both pass
        current = Production(store, to, {}) if to in names(store) else None
        if current and alike(current.workflow, entrant.identity):
            return
        if candidate == comparison.baseline:
            raise PromotionRefused(f"{candidate!r} is this comparison's baseline. Promote one of its challengers.")
        if current and not alike(current.workflow, entrants[comparison.baseline].identity):
            raise PromotionRefused(
                f"The baseline {comparison.baseline!r} is not version {current.version} of {to!r}, which is in "
                f"production. Compare with lab.get_production({to!r}) as the baseline."
            )
        verdict = comparison[candidate]
        if not verdict.promotable:
            raise PromotionRefused(
                f"{candidate!r} may not replace {comparison.baseline!r}: {verdict.verdict}. {verdict.reason}"
            )
        origin = {"run": entrant.run, "run_as": entrant.form["name"], "replaces": current and current.version}
        evidence = _evidence(store, comparison, candidate) | origin
        connection.execute(
            """INSERT INTO promotions (name, version, action, at, form, evidence)
               SELECT ?1, coalesce(max(version), 0) + 1, 'promote', ?2, ?3, ?4 FROM promotions WHERE name = ?1""",
            (to, now(), to_json(entrant.identity), to_json(evidence)),
        )


def _recomputed(store: Store, given: Comparison) -> Comparison:
    source = given.context.source if isinstance(given, Comparison) else None
    if not isinstance(source, Source) or source.lab != store.path:
        raise PromotionRefused("Only a comparison of this lab's runs can promote. Use run.compare or lab.compare.")
    options = given.options
    if options["confidence"] < LEAST_CONFIDENCE:
        raise PromotionRefused(f"A promotion needs {LEAST_CONFIDENCE:.0%} confidence. Compare again with the default.")
    try:
        stored = {run: entrants_of([Run(store, run)]) for run in {entrant.run for entrant in source.entrants}}
    except NotFound:
        raise PromotionRefused("A run behind this comparison has been deleted. Run it again.") from None
    entrants = [
        found._replace(label=entrant.label)
        for entrant in source.entrants
        for found in stored[entrant.run]
        if found.label == entrant.form["name"]
    ]
    return compare_entrants(store, entrants, options | {"min_cases": max(FEWEST_PAIRS, options["min_cases"])})


def _evidence(store: Store, comparison: Comparison, candidate: str) -> Form:
    run_ids = list(dict.fromkeys(entrant.run for entrant in comparison.context.source.entrants))
    run, options, cases = Run(store, run_ids[0]), comparison.options, comparison.context.cases
    assert cases is not None
    measures, labels = comparison.measures, options.pop("labels")
    languages = {
        column: cases[column].iloc[0]
        for column in ("source_lang", "target_lang")
        if column in cases and cases[column].nunique(dropna=False) == 1
    }
    return {
        **vars(comparison[candidate]),
        **options,
        "grader": comparison.grader,
        "labels": None if labels is None else orjson.loads(labels.to_json(orient="records")),
        "measures": measures[measures["candidate"] == candidate].drop(columns="candidate").to_dict("records"),
        "runs": run_ids,
        "dataset": run.dataset.name,
        "dataset_hash": run.dataset.hash,
        "languages": languages,
        "graders": [grader["form"] for grader in run.plan["graders"]],
        "versions": run.plan["versions"],
    }


def roll_back(store: Store, name: str) -> None:
    with store.writing() as connection:
        current = Production(store, name, {})
        if not (earlier := current.evidence["replaces"]):
            raise EvalkitError(
                f"Version {current.version} of {name!r} replaced none, so there is nothing to go back to."
            )
        connection.execute(
            """INSERT INTO promotions (name, version, action, at, form, evidence)
               SELECT name, version, 'roll back', ?, form, evidence FROM promotions
               WHERE name = ? AND version = ? AND action = 'promote'""",
            (now(), name, earlier),
        )


def listing(store: Store) -> pd.DataFrame:
    fields = ("candidate", "baseline", "dataset", "verdict", "n", "delta", "low", "high", "margin", "reason")
    evidence = ", ".join(f"json_extract(evidence, '$.{field}') AS {field}" for field in fields)
    table = store.frame(f"SELECT id, name, version, action, at, {evidence} FROM promotions ORDER BY id")
    return table.assign(current=~table["name"].duplicated(keep="last"))
