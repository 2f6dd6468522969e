"""A model chooses between two outputs. It is asked in both orders, since judges favour a position."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean

import numpy as np
lazy import pandas as pd

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, InputError
from evalkit.core.grade import Grade
from evalkit.core.output import Output
from evalkit.core.rounding import contrasted
from evalkit.core.spec import check_text
from evalkit.core.status import EMPTY_CANDIDATE, SCORED
from evalkit.gateway.exchange import Foreseen, Request
from evalkit.gateway.session import Session, together
from evalkit.graders.base import Ungradable, is_blank
from evalkit.graders.judges import ModelGrader, ask_judge, label, probabilities, quoted, reason_in
from evalkit.graders.judges.brief import check_rubric, conversation_shown, filled_rubric
lazy from evalkit.stats.difference import Codes
lazy from evalkit.stats.means import mean_interval

_FOR_FIRST = {"a": 1.0, "b": 0.0, "tie": 0.5}
_POINTS = {"win": 1.0, "loss": 0.0, "tie": 0.5}
_BIAS_COLUMNS = (
    "candidate grader pairs consistent first_wins first_low first_high longer_wins longer_low longer_high".split()
)
_PROMPT = """Say which of two outputs, A or B, better meets this rubric. Their order and length do not count.

Rubric: {rubric}

{material}

Reply with only this JSON object: {{"reason": "<one sentence>", "winner": "<A, B or tie>"}}"""
_QUESTION = """Task: {task}

Answer A: {first}

Answer B: {second}

Criterion: {rubric}
Which answer meets the criterion better? Reply A or B."""


@dataclass
class Pairwise(ModelGrader):
    """A model chooses between the output and another, in both orders: 1 is a clear win, and 0.5 a tie.

    The score is the mean of both orders, or of a local judge's two probabilities. An identical output ties and a
    blank one loses, with no call. If either reply is unreadable, or the rival has no output, there is no score.

    Args:
        model: The judge, as "model@endpoint".
        rubric: What makes one output the better. It may use {column}.
        against: The candidate to compare with, or its name. By default, each case's `other_output`.
        max_tokens: The most tokens in the judge's reply.
        temperature: The judge's temperature. By default, its server's.
        params: Further fields for each request to the judge.
        name: Its name in tables. By default, its type.

    Example:
        clearer = ek.Pairwise("big@gpu", "Which is clearer?", against="old@gpu")
        lab.run(dataset, ["old@gpu", "new@gpu"], graders=[clearer], budget=1)
    """

    type = "pairwise"
    rubric: str
    _: KW_ONLY
    against: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("The rubric", self.rubric)
        self.against = getattr(self.against, "name", self.against)
        check_text("against, a candidate's name,", self.against, optional=True)

    @property
    def rivals(self) -> list[str]:
        return [self.against] if self.against else []

    def check(self, cases: Sequence[Case]) -> None:
        check_rubric(self.rubric, cases, self.name, of_one_output=False)
        if self.against is None and all(case.get("other_output") is None for case in cases):
            raise InputError(
                f"{self.name} has nothing to compare with. Give against=, the baseline's name, or add an "
                "'other_output' column."
            )

    def calls(self, case: Case) -> list[Foreseen]:
        other = "" if self.against else str(case.get("other_output", ""))
        request = self._request(case, filled_rubric(self.rubric, case, None), "", other)
        return 2 * [Foreseen(self.model, request, reads=2 if self.against else 1)]

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        if session.candidate == self.against:
            return Grade(0.5, reason="this is the output that the others are compared with")
        rival = self._other(case, session)
        output = conversation_shown(case, session.output) or output
        other = conversation_shown(case, rival) or rival.text or ""
        if is_blank(output):
            return _grade(0.5 if is_blank(other) else 0.0, EMPTY_CANDIDATE)
        if is_blank(other):
            return _grade(1.0, "the other output is empty")
        if output == other:
            return _grade(0.5, "the outputs are the same")
        (ahead, why), (behind, why_swapped) = await together(
            self._preference(case, output, other, session), self._preference(case, other, output, session)
        )
        grade = _grade(fmean([ahead, 1 - behind]), f"as A: {why} | as B: {why_swapped}")
        grade.detail = {"shown_first": _outcome(ahead), "shown_second": _outcome(1 - behind)}
        grade.detail |= {"length": len(output), "other_length": len(other)}
        return grade

    def _other(self, case: Case, session: Session) -> Output:
        other = case.get("other_output") if self.against is None else session.output_of(self.against)
        if other is None and self.against is None:
            raise Ungradable("the case has no other_output")
        if other is None:
            raise EvalkitError(f"{self.against!r} has no output for this case to compare with")
        return Output(str(other)) if self.against is None else other

    def _request(self, case: Case, rubric: str, first: str, second: str) -> Request:
        material = quoted(input=case.input_text, reference=case.reference_text, output_a=first, output_b=second)
        fields = {"reason": {"type": "string"}, "winner": {"type": "string", "enum": ["A", "B", "tie"]}}
        return self.request(_PROMPT.format(rubric=rubric, material=material), fields)

    async def _preference(self, case: Case, first: str, second: str, session: Session) -> tuple[float, str]:
        """The preference for the first output, and its reason."""
        rubric = filled_rubric(self.rubric, case, Output())
        if session.is_local(self.model):
            question = _QUESTION.format(task=case.input_text, first=first, second=second, rubric=rubric)
            share, _ = await probabilities(session, self.model, question, ("A", "B"))
            return share, f"the judge's probability of A is {contrasted(share, 0.5)[0]}"
        request = self._request(case, rubric, first, second)
        answer = await ask_judge(session, self.model, request, ["winner"], case.input_text + first + second)
        winner = label(answer.fields["winner"], list(_FOR_FIRST))
        if not winner:
            raise answer.unreadable("the winner is not A, B or tie")
        return _FOR_FIRST[winner], reason_in(answer.fields)


def _outcome(share: float) -> str:
    if share == 0.5:
        return "tie"
    return "win" if share > 0.5 else "loss"


def _grade(score: float, reason: str) -> Grade:
    return Grade(score, None if score == 0.5 else score > 0.5, reason)


def bias(results: pd.DataFrame, cases: pd.Series[str], clusters: Codes | None, copies: Codes | None) -> pd.DataFrame:
    """By candidate and pairwise grader: how often both orders agree, the first output wins, and the longer one does.

    A tie counts half, so an even-handed judge has `first_wins` at 0.5. Only pairs that the judge decided count.
    `cases` has the ids that `clusters` and `copies` go by.
    """
    judged = results["detail"].map(lambda detail: isinstance(detail, dict) and "shown_first" in detail).astype(bool)
    rows = []
    for names, own in results[judged & (results["status"] == SCORED)].groupby(["candidate", "grader"], sort=False):
        pairs = pd.DataFrame(own["detail"].tolist(), index=own["case_id"])
        first, second = pairs["shown_first"].map(_POINTS), pairs["shown_second"].map(_POINTS)
        longer = np.sign(pairs["length"] - pairs["other_length"]).replace(0, np.nan)
        shares = (first + 1 - second) / 2, 0.5 + longer * (first + second - 1) / 2
        by_case = [share.groupby(level=0).mean().reindex(cases) for share in shares]  # repeats are not fresh evidence
        intervals = [value for share in by_case for value in mean_interval(share, None, (0, 1), clusters, copies)]
        rows.append([*names, len(pairs), (first == second).mean(), *intervals])
    return pd.DataFrame(rows, columns=_BIAS_COLUMNS)
