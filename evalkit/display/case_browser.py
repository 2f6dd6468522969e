"""What the case browser shows, packed for its script."""

import base64
import gzip
import json
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from evalkit.core.case import Case
from evalkit.core.status import SCORED
from evalkit.display.format import rule_in_words, text_of
from evalkit.display.transcript import Transcript, pictures
from evalkit.display.view import render

_ALWAYS_SHOWN = ("case_id", "input", "expected")
_NOT_SLICED = ("case_id", "input", "output", "other_output", "state", "rules", "images", "turns", "choices")
_MOST_SLICES = 200
_MOST_PLAIN_BYTES = 3_500_000
"""Up to here the cases are plain JSON, which any search tool can read."""


@dataclass(frozen=True)
class Browser:
    """`results` has `candidate` and `case_id`, and any of `repeat grader status score label passed reason output
    detail held trail`. `cases` has `case_id`, and its other columns are shown. Wins and losses are those on the
    `primary` grader against the `baseline`, or each candidate's own in `baselines`, and there are none without one.
    """

    results: pd.DataFrame
    cases: pd.DataFrame
    primary: str | None = None
    baseline: str | None = None
    lower_is_better: bool = False
    note: str = ""
    baselines: Mapping[str, str] = field(default_factory=dict)
    reference: str | None = None
    """A candidate that is shown beside whichever is chosen."""

    def packed(self) -> tuple[str, str]:
        """The media type and the text of a script element, which no content can close."""
        content = self._json()
        if len(content) <= _MOST_PLAIN_BYTES:
            return "application/json", content.decode()
        return "application/gzip", base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()

    def compressed(self) -> bytes:
        """For a widget, which is sent it again and again as a run goes on."""
        return gzip.compress(self._json(), 1, mtime=0)

    def _json(self) -> bytes:
        text = json.dumps(self._data(), ensure_ascii=False, separators=(",", ":"))
        return text.replace("<", r"\u003c").encode("utf-8", "backslashreplace")

    def _data(self) -> dict[str, Any]:
        results = self.results
        cases = self.cases[self.cases["case_id"].isin(results["case_id"].unique())]
        texts = "candidate repeat grader label reason output held".split()
        rows = {name: _coded(map(text_of, results[name].tolist())) for name in texts if name in results}
        numbers = results.reindex(columns=["score", "passed"]).apply(pd.to_numeric, errors="coerce").astype(float)
        rows |= {name: _coded(None if n != n else n for n in numbers[name].tolist()) for name in numbers}
        implied = numbers["score"].notna().map({True: SCORED, False: "no score"})
        rows["status"] = _coded(results["status"].astype(object).fillna(implied) if "status" in results else implied)
        if "detail" in results:
            rows["rules"] = _coded(map(_verdicts, results["detail"]))
        if "trail" in results:
            rows["trail"] = _coded(results["trail"])
        inputs = list(map(_input_transcript, cases.filter(["input", "images"]).to_dict("records")))
        if "transcript" in results:
            drawn = {talk: _html(talk) for talk in set(results["transcript"])}  # once, though each grader has a row
            rows["transcript"] = _coded(drawn[talk] for talk in results["transcript"])
        if any(inputs):
            shown = pd.Series([talk is not None for talk in inputs], index=cases.index)
            cases = cases.drop(columns="images", errors="ignore").assign(input=cases["input"].mask(shown))
        recorded = [name for name in cases if name not in _ALWAYS_SHOWN and _holds_outputs(cases, name, results)]
        cases = cases.drop(columns=["grader", "weight", *recorded], errors="ignore").reset_index(drop=True)
        return {
            "case": pd.Index(cases["case_id"]).get_indexer(pd.Index(results["case_id"])).tolist(),
            "rows": rows,
            "cases": {
                str(name): _coded(_field(str(name), value) for value in column.tolist())
                for name, column in cases.items()
            },
            "inputs": _coded(map(_html, inputs)) if any(inputs) else None,
            "pictures": pictures(filter(None, inputs)),
            "slices": [each for name in cases if name not in _NOT_SLICED for each in _slices(name, cases[name])],
            "note": self.note,
            "reference": self.reference,
            "primary": self.primary,
            "baseline": self.baseline,
            "baselines": list(self.baselines.items()),
            "sign": -1 if self.lower_is_better else 1,
        }


def _input_transcript(columns: dict[Any, Any]) -> Transcript | None:
    is_plain = isinstance(columns.get("input"), str) and "images" not in columns  # spares making a Case of each
    return None if is_plain else Transcript.of_input(Case(columns))


def _html(talk: Transcript | None) -> str:
    return render("transcript", talk, {}) if talk else ""


def _holds_outputs(cases: pd.DataFrame, name: Hashable, results: pd.DataFrame) -> bool:
    """Whether a column is where the candidate of that name was recorded, and so would stand in the file twice."""
    own = results[results["candidate"] == name]
    if own.empty or "output" not in own:
        return False
    outputs = set(zip(own["case_id"].tolist(), map(text_of, own["output"].tolist()), strict=True))
    return all(pair in outputs for pair in zip(cases["case_id"], map(text_of, cases[name]), strict=True) if pair[1])


def _slices(name: Hashable, column: pd.Series[Any]) -> list[tuple[str, list[int]]]:
    """Each value of a column of categories, with the positions of its cases. A list puts a case in several."""
    values = column.explode().dropna()
    if not all(isinstance(value, str | int | float) for value in values.tolist()):
        return []
    if not 1 < values.nunique() + column.isna().any() <= _MOST_SLICES or (values.is_unique and column.notna().all()):
        return []
    found = [(f"{name} = {value}", own.index.unique().tolist()) for value, own in values.groupby(values.map(text_of))]
    return [(label, cases) for label, cases in found if len(cases) < len(column)]


def _coded(values: Iterable[Any]) -> dict[str, list[Any]]:
    """Each distinct value once, and every row's position among them."""
    positions: dict[Any, int] = {}
    codes = [positions.setdefault(value, len(positions)) for value in values]
    return {"values": list(positions), "codes": codes}


def _records(value: Any, keys: Collection[str]) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) and each.keys() >= set(keys) for each in value)


def _verdicts(detail: Any) -> tuple[tuple[str, ...], ...]:
    keys = ("id", "verdict", "reason")
    return tuple(tuple(text_of(rule[key]) for key in keys) for rule in detail) if _records(detail, keys) else ()


def _field(name: str, value: Any) -> Any:
    if name == "rules":
        rules = value if _records(value, ["id"]) else ()
        return tuple((rule["id"], rule_in_words(rule)) for rule in rules)
    return ", ".join(map(text_of, value)) if name == "tags" and isinstance(value, list) else text_of(value)
