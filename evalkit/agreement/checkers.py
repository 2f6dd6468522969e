"""Runs graders over a gold set, and measures them against it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from evalkit.agreement.measures import differences, estimate_all, intervals, labels_of, positive_label
from evalkit.candidates.candidate import Candidate
from evalkit.candidates.recorded import Recorded
from evalkit.comparison.options import check_levels
from evalkit.core.case import Case
from evalkit.core.errors import InputError
from evalkit.core.image import images_in
from evalkit.core.spec import Form, check_text, listed
from evalkit.engine.plan import Plan, Planning
from evalkit.graders.base import Grader
from evalkit.graders.judges.rules import FAIL, PASS, Rules
from evalkit.graders.registry import as_grader
from evalkit.readers.case_fields import read_rules
from evalkit.readers.case_images import looks_like_image
from evalkit.readers.formats.cells import as_text, brief
from evalkit.readers.gold import JUDGEMENTS, PASS_OR_FAIL, as_label, by_item, read_gold
from evalkit.store import files, labels, runs
from evalkit.store.database import Store
from evalkit.store.records import META, GraderRecord
from evalkit.store.results import cases_scored

FEWEST_MEASURED = 30
"""A judge counts as measured once it has scored this many of a gold set's items."""

MOST_PARTNERS = 10
"""The ceiling pairs a rating with at most this many others of its item, so that a crowd's pairs stay few."""

_AS_CHECKER = {column: f"checker_{column}" for column in JUDGEMENTS}
# What would give away the answer key, or mean something else to a run.
_WITHHELD = {*JUDGEMENTS, *"id rater passed status reason comment category severity weight".split()}


def plan_checkers(store: Store, gold_id: int, checkers: Any, planning: Planning) -> Plan:
    gold = labels.find_gold(store, gold_id)
    name = gold["name"]
    if not gold["hash"]:
        raise InputError(f"Version {gold['version']} of {name!r} is a draft. Seal it first, or use an earlier one.")
    graders = _graders(checkers)
    reads_rules = any(isinstance(part, Rules) for grader in graders for part in (grader, *grader.parts))
    cases: dict[str, Case] = {}
    for row in labels.ratings(store, gold_id):
        if "output" not in row:
            raise InputError(
                f"The item {row['id']!r} of {name!r} has no output for a checker to read. "
                "Add a version with the texts, or give scores that exist to ek.meta_evaluate."
            )
        by_path = any(looks_like_image(row.get(column)) for column in ("image", "images")) and not images_in(row)
        if by_path or not files.attach_kept_images(store, row):
            raise InputError(
                f"The item {row['id']!r} of {name!r} has images that this lab does not hold, so no checker "
                "could see them. Add the gold set again, with their paths in an `images` column."
            )
        shown = {column: cell for column, cell in row.items() if column not in _WITHHELD}
        if reads_rules:
            try:
                shown["rules"] = read_rules(row.get("rules")) or None
            except InputError as error:
                raise InputError(f"In the item {row['id']!r} of {name!r}, {error}.") from None
        asked = row.get("input", "")
        cases[row["id"]] = Case(shown, case_id=row["id"], input=asked if isinstance(asked, list) else as_text(asked))
    columns = dict.fromkeys(column for case in cases.values() for column in case)
    return Plan(
        kind=META,
        dataset=None,
        hash=gold["hash"],
        cases=[Case(columns, **{column: case[column] for column in case}) for case in cases.values()],
        candidates=[Candidate(Recorded("output", name="gold outputs"))],
        graders=graders,
        **planning,
    )


def _graders(checkers: Any) -> list[Grader]:
    graders = []
    by_name = isinstance(checkers, Mapping) and not isinstance(checkers.get("type"), str)
    for name, given in checkers.items() if by_name else ((None, each) for each in listed(checkers)):
        check_text("A checker's name", name, optional=True)
        graders.append(grader := copy.copy(as_grader(given)))
        grader.name = name or grader.name
    if not graders:
        raise InputError("There is no checker to measure. Give a grader, such as ek.ChrF(), or a list of them.")
    return graders


def verdicts_in(results: pd.DataFrame, grader: GraderRecord, pairs: bool) -> pd.DataFrame:
    """A grade's `detail` may hold a `label`, `errors`, and whether any is `serious`. Repeats count as raters."""
    results = results.loc[results["grader"].eq(grader.name)]
    scores = -results["score"] if grader.lower_is_better else results["score"]
    verdicts = results[["status", "passed", "reason"]].assign(
        id=results["case_id"], rater=results["repeat"], score=scores
    )
    for field in ("label", "errors", "serious"):
        verdicts[field] = [detail.get(field) if isinstance(detail, dict) else None for detail in results["detail"]]
    if grader.form["type"] == Rules.type:
        verdicts["rule_labels"] = results["detail"].map(_judged_rules)
    if pairs and grader.form["type"] == "pairwise":
        verdicts["label"] = scores.map(_preferred)
        verdicts["passed"] = None
    elif pairs:  # passing one output says nothing of which of two is better
        verdicts["passed"] = None
    return verdicts.dropna(axis=1, how="all").assign(score=scores)


def _judged_rules(detail: list[Form] | None) -> dict[str, str] | None:
    """Without the rules that code decided, for which the judge deserves no credit."""
    decided = [rule for rule in detail or () if rule["judged"] and rule["verdict"] in (PASS, FAIL)]
    return {rule["id"]: rule["verdict"] for rule in decided} or None


def is_measured(store: Store, grader: GraderRecord) -> bool:
    """Whether this lab has measured the grader against a gold set, under any name."""

    def anonymous(stored: GraderRecord) -> GraderRecord:
        return replace(stored, form=stored.form | {"name": None, "against": None})

    return any(
        anonymous(grader).same_as(anonymous(other)) and cases_scored(store, run.id, position) >= FEWEST_MEASURED
        for run in runs.records(store, kind=META)
        for position, other in enumerate(run.plan.graders)
    )


def agreements(
    ratings: pd.DataFrame, checkers: Mapping[str, Any], positive: str | None, confidence: float
) -> list[Agreement]:
    """Measures each checker's table of judgements against a gold set's ratings."""
    check_levels(confidence=confidence)
    ratings = _clustered(ratings)
    merged = by_item(ratings)
    found = []
    for name, table in checkers.items():
        verdicts = _read_verdicts(name, table, ratings)
        items = _joined(merged, verdicts, positive)
        found.append(Agreement(name, ratings, verdicts, items, positive_label(items, positive), confidence))
    return found


def between_raters(ratings: pd.DataFrame, positive: str | None, confidence: float) -> pd.DataFrame:
    """Each rater as the checker of the others who judged the same outputs."""
    if ratings["id"].is_unique:
        return intervals({}, confidence)
    ratings = _clustered(ratings).sort_values(["id", "rater"])
    turn, raters = ratings.groupby("id").cumcount(), ratings.groupby("id")["id"].transform("size")
    partners = ratings[["id", *JUDGEMENTS]].rename(columns=_AS_CHECKER).assign(turn=turn)
    steps = range(1, min(raters.max(), MOST_PARTNERS + 1))
    turned = pd.concat([ratings.assign(turn=(turn + step) % raters)[raters > step] for step in steps])
    pairs = turned.merge(partners, on=["id", "turn"])
    return intervals(estimate_all(pairs, positive, systems=False), confidence)


def _clustered(ratings: pd.DataFrame) -> pd.DataFrame:
    sources = ratings["case_id"].fillna(ratings["input"].map(repr, na_action="ignore")).fillna(ratings["id"])
    return ratings.assign(cluster=sources)


@dataclass(eq=False)
class Agreement:
    """One checker against people. `items` has each output, raters merged, beside the checker's verdict on it."""

    name: str
    ratings: pd.DataFrame
    verdicts: pd.DataFrame
    items: pd.DataFrame
    positive: str | None
    confidence: float

    def __post_init__(self) -> None:
        self.measures = estimate_all(self.items, self.positive)
        if self.items["scored"].any() and not self.measures:
            raise InputError(
                f"{self.name!r} and the gold set have no kind of judgement in common on any item. "
                "Give both a 'score', or both a 'label'."
            )
        human, checker = (set(side.dropna()) for side in labels_of(self.items))
        unrelated = (len(human) > 1 and len(checker) > 1) or (human and checker & {"true", "false"})
        if unrelated and human.isdisjoint(checker):
            raise InputError(
                f"{self.name!r} uses the labels {brief(sorted(checker))}, and the gold set {brief(sorted(human))}. "
                "Say which label is a pass with positive=, rename them to match, or drop the column."
            )

    @property
    def table(self) -> pd.DataFrame:
        return intervals(self.measures, self.confidence)

    @property
    def counts(self) -> dict[str, int]:
        scored, unknown = self.items["scored"], ~self.verdicts["id"].isin(self.items["id"])
        return {"items": len(scored), "scored": scored.sum(), "unscored": (~scored).sum(), "unknown": unknown.sum()}

    @property
    def confusion(self) -> pd.DataFrame:
        return pd.crosstab(*labels_of(self.items), rownames=["label"], colnames=["checker_label"])

    @property
    def gaps(self) -> pd.Series[float]:
        """Each item's percentile by the checker less that by people. It is 0 just where their labels, if any, match."""
        ranks = self.items[["score", "checker_score"]].dropna().rank(pct=True)
        gaps = (ranks["checker_score"] - ranks["score"]).reindex(self.items.index)
        human, checker = labels_of(self.items)
        labelled = human.notna() & checker.notna()
        return gaps.mask(labelled & (human == checker), 0).mask(labelled & (human != checker) & ~(gaps.abs() > 0), 1)

    @cached_property
    def between_raters(self) -> pd.DataFrame:
        return between_raters(self.ratings, self.positive, self.confidence)

    @cached_property
    def against_single_raters(self) -> pd.DataFrame:
        """On the ratings that `between_raters` pairs up."""
        shared = self.ratings[self.ratings["id"].duplicated(keep=False)].sort_values(["id", "rater"])
        pairs = _joined(shared, self.verdicts, self.positive)
        return intervals(estimate_all(pairs, self.positive, systems=False), self.confidence)

    def less(self, other: Agreement) -> pd.DataFrame:
        both = self.items["scored"] & other.items["scored"]
        return differences(self.items[both], other.items[both], self.positive, self.confidence)


def _read_verdicts(name: str, source: Any, ratings: pd.DataFrame) -> pd.DataFrame:
    """A checker's judgements, with nothing left in a row that has no score: `score < 50` is False for NaN too."""
    try:
        frame = read_gold(source, need_ids=True, checker=True)
    except InputError as error:
        raise InputError(f"In the results of {name!r}: {error}") from None
    if not frame["id"].isin(ratings["id"]).any():
        raise InputError(
            f"{name!r} has no id in common with the gold set. Its ids begin {brief(list(frame['id'][:3]))}, "
            f"and the gold set's {brief(list(ratings['id'].unique()[:3]))}. Give it the gold set's ids."
        )
    has_scores = "score" in frame.attrs["columns"]
    frame = by_item(frame)
    deciding = next((column for column in JUDGEMENTS if frame[column].notna().any()), "score")
    frame["scored"] = frame["score" if has_scores and deciding != "label" else deciding].notna()
    if "passed" in frame and frame["serious"].isna().all():
        frame["serious"] = ~frame["passed"].map(as_label).map(PASS_OR_FAIL).astype("boolean")
    for column in JUDGEMENTS:
        frame[column] = frame[column].where(frame["scored"])
    reason = frame[["reason"]].add_prefix("checker_") if "reason" in frame else None
    return pd.concat([frame[["id", "scored", *JUDGEMENTS]].rename(columns=_AS_CHECKER), reason], axis=1)


def _preferred(score: float) -> str:
    if score > 0.5:
        return "1"
    return "2" if score < 0.5 else "tie"


def _joined(gold: pd.DataFrame, verdicts: pd.DataFrame, positive: str | None) -> pd.DataFrame:
    """Where people used two words of their own, a checker's pass is the `positive` one."""
    words = set(gold["label"].dropna())
    chosen = None if positive is None else as_label(positive)
    if len(words) == 2 and chosen in words and words.isdisjoint(PASS_OR_FAIL):
        spelt = {"true": chosen, "false": (words - {chosen}).pop()}
        verdicts = verdicts.assign(checker_label=verdicts["checker_label"].map(lambda word: spelt.get(word, word)))
    clashes = gold.columns.intersection(verdicts.columns).drop("id")
    items = gold.drop(columns=clashes).merge(verdicts, on="id", how="left")
    return items.assign(scored=items["scored"].eq(True))
