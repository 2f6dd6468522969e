"""A model marks a translation's errors, as MQM raters do."""

from dataclasses import dataclass

from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.spec import Form
from evalkit.core.status import EMPTY_CANDIDATE
from evalkit.gateway.exchange import Foreseen, Request
from evalkit.gateway.session import Session
from evalkit.graders.base import is_blank
from evalkit.graders.judges import ModelGrader, ask_judge, closed_object, label, quoted
from evalkit.graders.judges.brief import as_material, conversation_shown
from evalkit.readers.mqm import Mark, is_serious, score_of

_WORST = -25.0
_SEVERITIES = ("minor", "major", "critical")
_SIDES = ("target", "source")
_CATEGORIES = """accuracy/mistranslation accuracy/omission accuracy/addition accuracy/untranslated fluency/grammar
    fluency/spelling fluency/punctuation fluency/register terminology style locale non-translation other""".split()
_PROMPT = """List the errors in this translation{languages}, as a professional MQM rater would.

Categories: {categories}.
Severities: minor (noticeable, but the meaning is intact), major (the meaning is changed or hard to follow), \
critical (the translation is unusable or harmful).
For each error, copy the shortest stretch of the translation that shows it. For an omission, copy the stretch of the \
source that is missing, and give "source" as its side.

{material}

Reply with only this JSON object, whose list is empty if there are no errors:
{{"errors": [{{"span": "<the exact text>", "side": "<target or source>", "category": "<a category>", \
"severity": "<minor, major or critical>"}}]}}"""


@dataclass
class Mqm(ModelGrader):
    """A model marks a translation's errors, as MQM raters do.

    The score is minus the errors' weights, from 0 down to -25. It passes when none is major or critical.

    A critical error or a non-translation weighs 25, a major 5, a minor 1 and minor punctuation 0.1. A blank output
    gets -25, unasked. The grade's `detail` has `serious` and `errors`, each with `start end side category severity`.
    The judge quotes each span, and one that is not in the text counts without offsets.

    Args:
        model: The judge, as "model@endpoint".
        max_tokens: The most tokens in the judge's reply.
        temperature: The judge's temperature. By default, its server's.
        params: Further fields for each request to the judge.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Mqm("big@gpu")], budget=1)
    """

    type = "mqm"
    range = (_WORST, 0.0)

    def calls(self, case: Case) -> list[Foreseen]:
        return [Foreseen(self.model, self._request(case, "", None), reads=1)]

    def _request(self, case: Case, output: str, conversation: str | None) -> Request:
        ends = {"from": case.get("source_lang"), "into": case.get("target_lang")}
        prompt = _PROMPT.format(
            languages="".join(f" {word} {language}" for word, language in ends.items() if language),
            categories=", ".join(_CATEGORIES),
            material=quoted(
                context=case.get("context"), source=case.input_text, **as_material(conversation), translation=output
            ),
        )
        choices = {"side": _SIDES, "category": _CATEGORIES, "severity": _SEVERITIES}
        entry = {"span": {"type": "string"}} | {key: {"type": "string", "enum": of} for key, of in choices.items()}
        return self.request(prompt, {"errors": {"type": "array", "items": closed_object(entry)}})

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        if is_blank(output):
            omitted = {"span": case.input_text, "side": "source", "category": "non-translation", "severity": "major"}
            return _grade(_marks([omitted], case.input_text, output), EMPTY_CANDIDATE)
        # Later turns change what was asked for. Drafts and calls do not, and their errors are not the translation's.
        conversation = conversation_shown(case, session.output) if case.get("turns") else None
        request, material = self._request(case, output, conversation), case.input_text + output + (conversation or "")
        answer = await ask_judge(session, self.model, request, ["errors"], material)
        errors = answer.fields["errors"]
        if not isinstance(errors, list) or not all(isinstance(error, dict) for error in errors):
            raise answer.unreadable("the errors are not a list of objects")
        for severity in (error.get("severity") for error in errors):
            if not label(severity, (*_SEVERITIES, "neutral")):
                raise answer.unreadable(f"the severity {severity!r:.40} is not one of {', '.join(_SEVERITIES)}")
        marks = _marks(errors, case.input_text, output)
        listed = (f"{m['severity']} {m['category']}: {e.get('span')!r:.80}" for m, e in zip(marks, errors, strict=True))
        return _grade(marks, "; ".join(listed))


def _grade(marks: list[Mark], reason: str) -> Grade:
    serious = is_serious(marks)
    return Grade(max(score_of(marks), _WORST), not serious, reason, detail={"errors": marks, "serious": serious})


def _marks(errors: list[Form], source: str, output: str) -> list[Mark]:
    """Models cannot count characters, so they quote. An error whose quote is not found counts, without offsets."""
    marks, ends = [], dict[tuple[str, str], int]()
    for error in errors:
        side, span = label(error.get("side"), _SIDES) or "target", str(error.get("span") or "")
        text = source if side == "source" else output
        # The same words quoted again mean their next occurrence, if there is one.
        start = max(text.find(span, ends.get((side, span), 0)), text.find(span)) if span else -1
        ends[side, span] = end = start + len(span)
        offsets = {"start": start, "end": end} if start >= 0 else {"start": None, "end": None}
        category = str(error.get("category") or "other").strip().lower()
        marks.append({**offsets, "side": side, "category": category, "severity": error["severity"].strip().lower()})
    return marks
