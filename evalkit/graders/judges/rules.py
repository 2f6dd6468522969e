"""The rules verifier: a judge gives each rule a verdict, and one failed rule fails the example."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Final

from evalkit.core.case import Case
from evalkit.core.errors import InputError
from evalkit.core.grade import Grade
from evalkit.core.spec import Form, check_switch, to_json
from evalkit.core.status import EMPTY_CANDIDATE, EXEMPT, GRADER_ERROR, SCORED, UNREADABLE
from evalkit.gateway.exchange import Foreseen, Request
from evalkit.gateway.session import Session, together
from evalkit.graders.base import Grader, Ungradable, Unreadable, graded, is_blank
from evalkit.graders.judges import ModelGrader, ask_judge, closed_object, label, probabilities, quoted, reason_in
from evalkit.graders.judges.brief import as_material, conversation_shown
from evalkit.graders.judges.echoes import echoes
from evalkit.graders.registry import GraderCache

PASS: Final = "pass"
FAIL: Final = "fail"
RULE_ECHO: Final = "rule_echo"
"""The reason given when an output that repeats a rule fails it, without a judge being asked."""
_NO_RULES = "the case has no rules"

_PROMPT = """Check whether the output satisfies each rule below. Judge each rule alone, and nothing but the rules.{task}

Rules:
{rules}

{material}

Reply with only this JSON object, with one entry for each rule:
{{"verdicts": [{{"id": "<the rule's id>", "reason": "<one short sentence>", "verdict": "<pass or fail>"}}]}}"""
# The source is left out: with it, a small judge did no better than chance.
_QUESTION = """Read the text and answer the question.

Text: {output}

Question: Does the text follow the rule "{rule}"?
OPTIONS:
- yes
- no"""


def rule_text(rule: Form) -> str:
    return rule.get("text") or f"The output must pass this check: {to_json(rule['grader'])}"


def verdict_of(grade: Grade) -> str:
    """`pass`, `fail`, or the status of a grade that is neither."""
    if grade.status != SCORED:
        return grade.status
    return PASS if grade.passed else FAIL


@dataclass
class Rules(ModelGrader):
    """Passes when every rule in the case's `rules` holds. The judge also sees any conversation behind the output.

    In its reply `R1` or `1` is read as `r1`, and a bare list as one verdict a rule, wherever that has one meaning.

    An empty, invisible or held output fails every rule as `empty_candidate`, unjudged. A literal judge would pass an
    output that repeats a rule, so that rule fails as `rule_echo`, unjudged, if the output has its wording from the
    start: all of it, or up to its twelfth word outside quotations. Wording that the source or the reference has too
    is no echo, and nor is a quoted term. This flagged none of 131 rules on honest outputs (the bundled references,
    and the Last Translation Benchmark's translations and quoted terms), and all 136 on outputs that repeat their
    prompt.

    Args:
        judge: The judge, as "model@endpoint". A rule that is a grader is checked without it.
        per_rule: Whether to ask about one rule a call, as a local judge always is.
        max_tokens: The most tokens in the judge's reply.
        temperature: The judge's temperature. By default, its server's.
        params: Further fields for each request to the judge.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Rules("big@gpu")], budget=1)
    """

    type = "rules"
    model: str = field(init=False, repr=False)
    judge: str
    _: KW_ONLY
    per_rule: bool = False

    def __post_init__(self) -> None:
        self.model, self._cache = self.judge, GraderCache()
        super().__post_init__()
        check_switch("per_rule", self.per_rule)

    @property
    def parts(self) -> Iterable[Grader]:
        return self._cache.values()

    def check(self, cases: Sequence[Case]) -> None:
        if not any(case.rules for case in cases):
            raise InputError("No case has rules to verify. Add a 'rules' column, with one rule a line.")
        for case in cases:
            self._cache.check_case({"rules": case.rules})

    def exempts(self, case: Case) -> str:
        return "" if case.rules else _NO_RULES

    def calls(self, case: Case) -> list[Foreseen]:
        rules = case.rules or []
        own = [call for rule in rules if rule.get("grader") for call in self._cache.grader(rule["grader"]).calls(case)]
        groups = self._groups(rules, singly=self.per_rule)
        return own + [Foreseen(self.judge, self._request(case, "", group, None), reads=1) for group in groups]

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        if not case.rules:
            raise Ungradable(_NO_RULES)
        grades = await self.grade_rules(case, output, session)
        blank, detail = _is_empty(case, output, session), []
        for rule in case.rules:
            grade = grades[rule["id"]]
            verdict = {"id": rule["id"], "verdict": verdict_of(grade), "reason": grade.table_reason}
            detail.append({**verdict, "judged": not (blank or rule.get("grader") or grade.reason == RULE_ECHO)})
        if broken := [f"{rule}: {grade.reason}" for rule, grade in grades.items() if verdict_of(grade) == FAIL]:
            return Grade(0.0, False, EMPTY_CANDIDATE if blank else "; ".join(broken), detail=detail)
        for status in (GRADER_ERROR, UNREADABLE):
            for grade in grades.values():
                if grade.status == status:
                    return replace(grade, detail=detail)
        return Grade(1.0, True, detail=detail)

    async def grade_rules(self, case: Case, output: str, session: Session, step: str | None = None) -> dict[str, Grade]:
        """The grade of each of the case's rules, in order and by id."""
        rules = case.rules or []
        if _is_empty(case, output, session):
            return {rule["id"]: Grade.of(False, EMPTY_CANDIDATE) for rule in rules}
        innocent = [case.input_text, case.reference_text or ""]
        grades = {}
        for rule in rules:
            if echoes(output, rule_text(rule), innocent):
                grades[rule["id"]] = Grade.of(False, RULE_ECHO)
            elif rule.get("grader"):
                grades[rule["id"]] = await self._compute(case, output, rule, session)
        left = [rule for rule in rules if rule["id"] not in grades]
        groups = self._groups(left, singly=self.per_rule or session.is_local(self.judge))
        for judged in await together(*(self._judge(case, output, group, session, step) for group in groups)):
            grades |= judged
        return {rule["id"]: grades[rule["id"]] for rule in rules}

    def _groups(self, rules: Sequence[Form], *, singly: bool) -> list[list[Form]]:
        worded = [rule for rule in rules if not rule.get("grader")]
        return [[rule] for rule in worded] if singly or not worded else [worded]

    async def _compute(self, case: Case, output: str, rule: Form, session: Session) -> Grade:
        grade = await graded(self._cache.grader(rule["grader"]), case, output, session)
        if grade.status == SCORED and grade.passed is None:
            return Grade.ungradable("a rule's grader must give a pass or fail, not only a score")
        return replace(grade, status=GRADER_ERROR) if grade.status == EXEMPT else grade

    def _request(self, case: Case, output: str, rules: Sequence[Form], conversation: str | None) -> Request:
        target = case.get("target_lang")
        prompt = _PROMPT.format(
            task=f" The output is a translation of the source into {target}." if target else "",
            rules="\n".join(f"{rule['id']}: {rule['text']}" for rule in rules),
            material=quoted(source=case.input_text, **as_material(conversation), output=output),
        )
        entry = {
            "id": {"type": "string", "enum": [rule["id"] for rule in rules]},
            "reason": {"type": "string"},
            "verdict": {"type": "string", "enum": [PASS, FAIL]},
        }
        return self.request(prompt, {"verdicts": {"type": "array", "items": closed_object(entry)}})

    async def _judge(
        self, case: Case, output: str, rules: list[Form], session: Session, step: str | None
    ) -> dict[str, Grade]:
        """The grades of the rules that one call asks about."""
        ids = [rule["id"] for rule in rules]
        conversation = conversation_shown(case, session.output)
        try:
            if session.is_local(self.judge):
                question = _QUESTION.format(output=conversation or output, rule=rules[0]["text"])
                yes, no = await probabilities(session, self.judge, question, ("yes", "no"), step=step)
                # A committee's chair is sent this reason, so other digits would make stored replies miss.
                return {ids[0]: Grade(passed=yes > no, reason=f"the judge's probability of yes is {yes:.2f}")}
            fields = ["verdicts", "verdict"] if len(rules) == 1 else ["verdicts"]
            request = self._request(case, output, rules, conversation)
            material = case.input_text + output + (conversation or "")
            answer = await ask_judge(session, self.judge, request, fields, material, step=step, bare_list=True)
            entries = answer.fields.get("verdicts", [{"id": ids[0], **answer.fields}])
            if not isinstance(entries, list):
                raise answer.unreadable("the verdicts are not a list")
        except Unreadable as error:
            return dict.fromkeys(ids, Grade.unreadable(str(error)))
        grades, by_rule = {}, _entries_by_rule(entries, ids)
        for rule in ids:
            own = by_rule.get(rule, [])
            labels = {label(entry.get("verdict"), (PASS, FAIL)) for entry in own}
            if labels in ({PASS}, {FAIL}):
                grades[rule] = Grade(passed=PASS in labels, reason=reason_in(own[0]))
            else:
                grades[rule] = Grade.unreadable(
                    str(answer.unreadable(f"the reply has no single pass or fail for {rule}"))
                )
        return grades


def _is_empty(case: Case, output: str, session: Session) -> bool:
    return is_blank(output) and not session.output.calls(case)


def _entries_by_rule(listed: Sequence[object], ids: Sequence[str]) -> dict[str | None, list[Form]]:
    """A reply's entries under the rule that each means beyond doubt, or under None."""
    entries = [entry if isinstance(entry, dict) else {"verdict": entry} for entry in listed]
    if len(entries) == len(ids) and all(entry.keys() <= {"verdict", "reason"} for entry in entries):
        return {rule: [entry] for rule, entry in zip(ids, entries, strict=True)}
    said = [str(entry.get("id")).strip() for entry in entries]
    meant = {name: _rule_named(name, ids) for name in said}
    numbers = {name: meant[name] for name in said if name.isdecimal() and name not in ids}
    # Asked about r2 and r3, a judge that says 2 may mean either.
    places = {str(place): rule for place, rule in enumerate(ids, 1)}
    could_be_places = numbers.keys() <= places.keys() and not numbers.items() <= places.items()
    if could_be_places or None in numbers.values():
        meant |= dict.fromkeys(numbers)
    by_rule: dict[str | None, list[Form]] = {}
    for name, entry in zip(said, entries, strict=True):
        by_rule.setdefault(meant[name], []).append(entry)
    return by_rule


def _rule_named(name: str, ids: Sequence[str]) -> str | None:
    """The id that the name is, or the only one that it resembles: "R1", "rule 1" and "1" all resemble r1."""
    if name in ids:
        return name
    alike = [rule for rule in ids if _bare(rule) == _bare(name)]
    return alike[0] if len(alike) == 1 else None


def _bare(name: str) -> str:
    return re.sub(r"^(rule ?)?r?(?=\d+$)", "", name.casefold())
