"""Graders that compare the output with a reference or a pattern."""

import operator
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import Any

import regex

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.grade import Grade
from evalkit.core.spec import check_switch, check_text, listed
from evalkit.core.template import as_filling
from evalkit.graders.base import Grader, Ungradable
from evalkit.graders.matching import composed, difference, same_text, spellings, strict_json

TIME_LIMIT_S = 1.0
_MOST_TIMEOUTS = 3


class Patterns:
    """Searches for users' patterns under a time limit."""

    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self._timeouts: Counter[str] = Counter()

    def search(self, pattern: str, text: str) -> Any:
        if pattern not in self._compiled:
            try:
                self._compiled[pattern] = regex.compile(pattern)
            except (regex.error, RecursionError, OverflowError) as error:
                raise Ungradable(f"the pattern {pattern!r:.200} is not valid: {error}") from None
        # A pattern that keeps timing out gets a moment for each further text, or a large run would take hours.
        limit = TIME_LIMIT_S if self._timeouts[pattern] < _MOST_TIMEOUTS else 0.005
        try:
            return self._compiled[pattern].search(text, timeout=limit)
        except TimeoutError:
            self._timeouts[pattern] += 1
            raise EvalkitError(f"the pattern {pattern!r:.200} ran out of time; avoid nested repeats") from None


def references(case: Case, own: Any = None) -> list[str]:
    """The grader's own references, or else the case's, as text."""
    given = case.references if own is None else listed(own)
    texts = [as_filling(each) for each in given if each is not None]
    if not texts:
        raise Ungradable("the case has no reference in 'expected'")
    return texts


@dataclass
class Exact(Grader):
    """Passes when the output equals a reference, outer whitespace aside. A dict is compared as JSON.

    Args:
        expected: The right answer, or a list of them. By default, each case's `expected`.
        case_sensitive: Whether upper and lower case differ.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Exact(case_sensitive=False)])
    """

    type = "exact"
    expected: Any = None
    _: KW_ONLY
    case_sensitive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("case_sensitive", self.case_sensitive)

    def grade(self, case: Case, output: str) -> Grade:
        texts = references(case, self.expected)
        if any(same_text(output.strip(), text.strip(), case_sensitive=self.case_sensitive) for text in texts):
            return Grade(1.0, True)
        given = case.references if self.expected is None else listed(self.expected)
        faults = [self._as_json(output, wanted) for wanted in given if isinstance(wanted, dict | list)]
        if faults:
            return Grade.of(not all(faults), faults[0])
        return Grade(0.0, False, f"expected {texts[0]!r:.200}")

    def _as_json(self, output: str, wanted: object) -> str:
        try:
            found = strict_json(output)
        except ValueError as error:
            return f"not JSON: {error}"
        return difference(found, wanted, "$", case_sensitive=self.case_sensitive)


@dataclass
class Contains(Grader):
    """Passes when the output holds the text, which is by default a reference.

    Args:
        text: The text to look for, or a list of which one is enough. By default, each case's `expected`.
        case_sensitive: Whether upper and lower case differ.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Contains("Lima")])
    """

    type = "contains"
    text: Any = None
    _: KW_ONLY
    case_sensitive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("case_sensitive", self.case_sensitive)

    def grade(self, case: Case, output: str) -> Grade:
        wanted = [text for text in references(case, self.text) if text]
        if not wanted:
            raise Ungradable("the text to look for is empty, and every output holds that")
        given = spellings(output, case_sensitive=self.case_sensitive)
        for text in wanted:
            if any(map(operator.contains, given, spellings(text, case_sensitive=self.case_sensitive), strict=True)):
                return Grade.of(True)
        return Grade.of(False, f"lacks {wanted[0]!r:.200}")


@dataclass
class Regex(Grader):
    """Passes when the pattern is found anywhere in the output.

    Args:
        pattern: A regular expression. A search that takes over a second is an error on that case.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Regex("^(yes|no)$")])
    """

    type = "regex"
    pattern: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.pattern, str) and self.pattern.isspace()):
            check_text("The pattern", self.pattern)
        self._patterns = Patterns()

    def grade(self, case: Case, output: str) -> Grade:
        found = self._patterns.search(composed(self.pattern), composed(output))
        return Grade.of(bool(found), f"no match for {self.pattern!r:.200}")
