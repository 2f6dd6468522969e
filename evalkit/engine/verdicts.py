"""The tables of a run's verdicts on rules. `Run` and `RulesRun` explain their columns."""

from functools import cached_property
from math import nan

import pandas as pd

from evalkit.candidates.showing import HALF, HIDDEN, PLACEBO, half_of
from evalkit.core.case import Case
from evalkit.core.spec import Form, listed
from evalkit.core.status import EMPTY_CANDIDATE, NOT_RUN, REQUEST_ERROR, TRUNCATED, UNREADABLE
from evalkit.engine.arms import ArmName
from evalkit.engine.results import StoredRun
from evalkit.graders.judges.rules import FAIL, PASS, RULE_ECHO, Rules, rule_text
from evalkit.stats.difference import tail_of
from evalkit.stats.gate import conclude, gate
from evalkit.stats.means import mean_interval
from evalkit.store import requests
from evalkit.store.records import RULES

FIXED, BROKE = "fixed", "broke"
_RULE_COLUMNS = "case_id rule verdict reason repeat text tags judged shown".split()
_EFFECT_COLUMNS = "fixed broke baseline_rate pass_rate delta low high p_value rules examples".split()


class Verdicts:
    """One reading of a run's `Rules` graders. `keys` are the columns that say whose verdict a row is."""

    def __init__(self, run: StoredRun) -> None:
        graders = [grader.name for grader in run.plan.graders if grader.form["type"] == Rules.type]
        self.run = run
        self._cases = {case.case_id: case for case in run.cases() if case.rules}
        self._examples = run.grades[run.grades["grader"].isin(graders) & run.grades["case_id"].isin(self._cases)]
        if run.kind == RULES:
            self.names = {name: ArmName.of(name) for name in run.candidates}
            self.keys = ["candidate", "arm"] if ArmName.of(run.candidates[0]).candidate else ["arm"]
        else:
            self.names = {name: ArmName(name, HIDDEN) for name in run.candidates}
            self.keys = ["candidate", "grader"] if len(graders) > 1 else ["candidate"]

    @cached_property
    def _rules(self) -> pd.DataFrame:
        """With every key, and the `name` that each arm ran under."""
        rows = []
        for example in self._examples.to_dict("records"):
            case, name = self._cases[example["case_id"]], self.names[example["candidate"]]
            of_example = {key: example[key] for key in ("grader", "case_id", "repeat", "reason")}
            of_example |= {"name": example["candidate"], **name._asdict()}
            lacking = {"verdict": example["status"], "judged": False}
            shown = [] if example["status"] in (REQUEST_ERROR, NOT_RUN) else self._shown(name.arm, case)
            for at, rule in enumerate(case.rules or ()):
                found = example["detail"][at] if example["detail"] else lacking
                tags = list(dict.fromkeys([*rule.get("tags", ()), *listed(case.get("tags"))]))
                of_rule = {"rule": rule["id"], "text": rule_text(rule), "tags": tags, "shown": rule in shown}
                rows.append({**of_example, **found, **of_rule})
        table = pd.DataFrame(rows, columns=["name", "candidate", "arm", "grader", *_RULE_COLUMNS])
        return table.astype({"judged": bool, "shown": bool})

    def _shown(self, arm: str, case: Case) -> list[Form]:
        if arm == HALF:
            return half_of(case, self.run.plan.seed)
        return [] if arm in (HIDDEN, PLACEBO) else case.rules or []

    @property
    def rules(self) -> pd.DataFrame:
        return self._rules[[*self.keys, *_RULE_COLUMNS]]

    @property
    def by_rule(self) -> pd.DataFrame:
        return _rolled_up(self._rules, [*self.keys, "text"])

    @property
    def by_tag(self) -> pd.DataFrame:
        return _rolled_up(_by_tag(self._rules), [*self.keys, "tag"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        judging = requests.judging_costs(self.run.store, self.run.id)
        rows = [
            {**name._asdict(), **self._summary_of(str(name), judging.get(str(name), 0.0))}
            for name in self.names.values()
        ]
        return pd.DataFrame(rows).set_index(self.keys).drop(columns="candidate", errors="ignore")

    def _summary_of(self, name: str, judging: float) -> dict[str, float]:
        own, rules = self._examples[self._examples["candidate"] == name], self._rules[self._rules["name"] == name]
        scores = self.run.case_scores(0)[self.run.candidates.index(name)]
        rate, low, high = mean_interval(scores, self.run.weights, (0, 1), self.run.clusters, self.run.copies)
        answered = (~own["status"].isin([REQUEST_ERROR, NOT_RUN, TRUNCATED])).sum()
        empty = (own["reason"] == EMPTY_CANDIDATE).sum()
        echoed = rules[rules["reason"] == RULE_ECHO].drop_duplicates(["case_id", "repeat"])
        unreadable = rules["verdict"] == UNREADABLE  # a committee's verifier may be the one that was unreadable
        return {
            "example_pass_rate": rate,
            "low": low,
            "high": high,
            "example_pass_floor": _share(own["score"].fillna(0).dot(own["weight"]), own["weight"].sum()),
            "example_pass_ceiling": _share(own["score"].fillna(1).dot(own["weight"]), own["weight"].sum()),
            "rule_pass_rate": _pass_rate(rules),
            "shown_rule_pass_rate": _pass_rate(rules[rules["shown"]]),
            "withheld_rule_pass_rate": _pass_rate(rules[~rules["shown"]]),
            "unreadable_rate": _share(unreadable.sum(), (rules["judged"] | unreadable).sum()),
            "empty_candidate_rate": _share(empty, answered),
            "echo_rate": _share(len(echoed), answered),
            "cost_per_example": _share(own["cost"].sum() + judging, max(answered, own["cost"].count())),
            "examples": len(own),
            "passed": (own["score"] == 1).sum(),
            "failed": (own["score"] == 0).sum(),
            "empty": empty,
            "undecided": (own["status"] == UNREADABLE).sum(),
            "errors": (own["score"].isna() & ~own["status"].isin([UNREADABLE, NOT_RUN])).sum(),
            "not_run": (own["status"] == NOT_RUN).sum(),
        }

    def rivals(self, baseline: str) -> dict[str, list[str]]:
        """For each candidate's arm of that name, the arms to set against it: its own others, and the committee."""
        bases = {name.candidate: str(name) for name in self.names.values() if name.arm == baseline}
        rivals = {
            base: [
                str(name)
                for name in self.names.values()
                if str(name) != base and (name.candidate == candidate or name.candidate not in bases)
            ]
            for candidate, base in bases.items()
        }
        return {base: others for base, others in rivals.items() if others}

    def paired(self, baseline: str, others: list[str], families: int) -> Pairs:
        """The rules decided both in `baseline` and in one of the `others`. `families` such pairings are made."""
        decided = self._rules[self._rules["verdict"].isin([PASS, FAIL])]
        decided = decided.assign(passed=(decided["verdict"] == PASS).astype(int))
        key = ["case_id", "repeat", "rule"]
        base = decided.loc[decided["name"] == baseline, [*key, "passed"]].rename(columns={"passed": "passed_before"})
        pairs = decided[decided["name"].isin(others)].merge(base, on=key)
        positions = {case.case_id: position for position, case in enumerate(self.run.cases())}
        pairs = pairs.assign(gain=pairs["passed"] - pairs["passed_before"], position=pairs["case_id"].map(positions))
        return Pairs(pairs, self.run, families)


class Pairs:
    """Arms against a baseline, rule by rule."""

    def __init__(self, pairs: pd.DataFrame, run: StoredRun, families: int) -> None:
        self._pairs, self._run, self._families = pairs, run, families

    @property
    def changes(self) -> pd.DataFrame:
        changed = self._pairs[self._pairs["gain"] != 0].reset_index(drop=True)
        changed = changed.assign(change=changed["gain"].map({1: FIXED, -1: BROKE}))
        return changed[["arm", "case_id", "repeat", "rule", "change", "text", "reason"]]

    @cached_property
    def by_arm(self) -> pd.DataFrame:
        return self._effects(self._pairs, ["arm"])

    @property
    def by_tag(self) -> pd.DataFrame:
        return self._effects(_by_tag(self._pairs), ["arm", "tag"])

    def _effects(self, pairs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        groups = pairs.groupby(keys, sort=False)
        tests = groups.ngroups * self._families
        rows = [dict(zip(keys, key, strict=True)) | self._effect(own, tests) for key, own in groups]
        return pd.DataFrame(rows, columns=[*keys, *_EFFECT_COLUMNS]).set_index(keys)

    def _effect(self, pairs: pd.DataFrame, tests: int) -> dict[str, float]:
        """An example's rules stand or fall together, so each example is one observation, weighted by its rules."""
        examples = pairs.groupby("position")["gain"].agg(["mean", "size"])
        clusters, copies = (
            None if codes is None else codes[examples.index] for codes in (self._run.clusters, self._run.copies)
        )
        difference = gate(examples["mean"].to_numpy(float), 1.0, examples["size"].to_numpy(float), clusters, copies)
        low, high, p_value = conclude(difference, tail_of(0.95, tests))
        return {
            FIXED: (pairs["gain"] > 0).sum(),
            BROKE: (pairs["gain"] < 0).sum(),
            "baseline_rate": pairs["passed_before"].mean(),
            "pass_rate": pairs["passed"].mean(),
            "delta": pairs["gain"].mean(),
            "low": low,
            "high": high,
            "p_value": min(1.0, p_value * tests),
            "rules": len(pairs),
            "examples": len(examples),
        }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else nan


def _pass_rate(rules: pd.DataFrame) -> float:
    return _share((rules["verdict"] == PASS).sum(), rules["verdict"].isin([PASS, FAIL]).sum())


def _by_tag(rules: pd.DataFrame) -> pd.DataFrame:
    return rules.explode("tags").rename(columns={"tags": "tag"})


def _rolled_up(rules: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    verdict = rules["verdict"]
    counted = rules.assign(passed=verdict == PASS, failed=verdict == FAIL, unreadable=verdict == UNREADABLE)
    table = counted.groupby(keys, sort=False)[["passed", "failed", "unreadable"]].sum().reset_index()
    return table.assign(pass_rate=table["passed"] / (table["passed"] + table["failed"]))
