"""A model scores the output against a rubric."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.output import Output
from evalkit.core.rounding import contrasted
from evalkit.core.spec import check_number, check_text
from evalkit.core.status import EMPTY_CANDIDATE
from evalkit.gateway.exchange import Foreseen, Request
from evalkit.gateway.session import Session
from evalkit.graders.base import is_blank
from evalkit.graders.judges import ModelGrader, ask_judge, probabilities, quoted, reason_in
from evalkit.graders.judges.brief import as_material, check_rubric, conversation_shown, filled_rubric, output_fields

_PROMPT = """Score the output against this rubric, from 0 (fails it entirely) to 1 (meets it fully).

Rubric: {rubric}

{material}

Reply with only this JSON object: {{"reason": "<one sentence>", "score": <a number from 0 to 1>}}"""
_QUESTION = """Task: {task}
{reference}Answer: {output}

Criterion: {rubric}
Does the answer meet the criterion? Answer yes or no."""


@dataclass
class Judge(ModelGrader):
    """A model scores the output against a rubric, from 0 to 1.

    It sees the input, the references, the output and any conversation behind it. A local model's score is its
    probability of "yes".

    Args:
        model: The judge, as "model@endpoint".
        rubric: What a good output is like. It may use {column}, and {data.name} for what a function returned in `data`.
        threshold: The lowest score that passes.
        max_tokens: The most tokens in the judge's reply.
        temperature: The judge's temperature. By default, its server's.
        params: Further fields for each request to the judge.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Judge("big@gpu", "The answer is correct.")], budget=1)
    """

    type = "llm_judge"
    rubric: str
    threshold: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("The rubric", self.rubric)
        check_number("threshold", self.threshold, 0, 1)

    def check(self, cases: Sequence[Case]) -> None:
        check_rubric(self.rubric, cases, self.name, of_one_output=True)

    def calls(self, case: Case) -> list[Foreseen]:
        request = self._request(case, filled_rubric(self.rubric, case, None), "", None)
        fields = output_fields(self.rubric, case)
        data = [field for field in fields if field != "output"]
        return [Foreseen(self.model, request, reads=1 + fields.count("output"), data=data)]

    def _request(self, case: Case, rubric: str, output: str, conversation: str | None) -> Request:
        material = quoted(
            input=case.input_text, reference=case.reference_text, **as_material(conversation), output=output
        )
        fields = {"reason": {"type": "string"}, "score": {"type": "number"}}
        return self.request(_PROMPT.format(rubric=rubric, material=material), fields)

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        if is_blank(output) and not session.output.calls(case):
            return Grade.of(False, EMPTY_CANDIDATE)
        rubric = filled_rubric(self.rubric, case, Output(output, data=session.output.data))
        conversation = conversation_shown(case, session.output)
        if session.is_local(self.model):
            reference = f"Reference answer: {case.reference_text}\n" if case.reference_text else ""
            task = conversation or case.input_text
            question = _QUESTION.format(task=task, reference=reference, output=output, rubric=rubric)
            yes, _ = await probabilities(session, self.model, question, ("yes", "no"))
            shown, _ = contrasted(yes, self.threshold)
            return Grade(yes, yes >= self.threshold, f"the judge's probability of yes is {shown}")
        material = case.input_text + output + (conversation or "") + (rubric if rubric != self.rubric else "")
        request = self._request(case, rubric, output, conversation)
        answer = await ask_judge(session, self.model, request, ["score"], material)
        score = answer.fields["score"]
        if type(score) not in (int, float):
            raise answer.unreadable("the score is not a number")
        return Grade(score, score >= self.threshold, reason_in(answer.fields))
