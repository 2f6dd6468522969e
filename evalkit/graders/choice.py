"""Multiple choice: the options as a model is shown them, and the one that its reply picks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS

from evalkit.core.case import Case
from evalkit.core.errors import InputError
from evalkit.core.grade import Grade
from evalkit.graders.base import Grader, Ungradable
from evalkit.graders.labels import bare
from evalkit.graders.matching import same_text
from evalkit.graders.text import references
lazy from evalkit.readers.formats.cells import as_text, parse_json

_REQUEST = 'End your reply with the line "ANSWER: X", where X is the letter of the right option.'
_DRESS = re.compile(r"\\(?:text|math)[a-z]*|\\[()\[\]]|[*`${}]")
_MARKER = re.compile(
    r"\\boxed|\b(?:answer|(?:correct|right|best) (?:option|choice))\b[\"']?(?: ?[:=：]| is\b:?| would be\b)",
    re.IGNORECASE,
)
_LETTER = re.compile(r"(?:(?i:option|choice) )?[(\[<\"']?(?P<letter>[A-Za-z])(?![\w-]|['’.]\w)[)\]>\"']?(?P<rest>.*)")
_ANOTHER = re.compile(r"(?: ?[,/&]| or\b| and\b)+ ?\(?[A-Z]\)?(?:$|[.,;/]| or\b| and\b)")
_GOES_ON = re.compile(r" (?!because\b|since\b|as\b|is\b)\w")


def options_of(case: Case) -> list[str]:
    """The texts in `choices`, or none if the case has no such cell."""
    cell = case.get("choices")
    if cell is None:
        return []
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = parse_json(cell)
    if isinstance(cell, dict) and list(cell) == list(LETTERS[: len(cell)]):
        cell = list(cell.values())
    if not isinstance(cell, list) or not 2 <= len(cell) <= len(LETTERS):
        raise InputError(f"'choices' must be a list of 2 to {len(LETTERS)} options, not {cell!r:.80}")
    return [as_text(option) for option in cell]


def with_lettered_choices(case: Case, *, in_input: bool) -> Case:
    """The case with its `choices` as lettered lines, which also follow the question if `in_input`."""
    options = options_of(case)
    if not options:
        return case
    lines = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
    if not in_input:
        return Case(dict(case), choices=lines)
    *history, question = case.input_messages
    asked = f"{question['content']}\n\n{lines}\n\n{_REQUEST}"
    return Case(dict(case), choices=lines, input=[*history, {**question, "content": asked}])


@dataclass
class Choice(Grader):
    """Passes when the option that the output picks is the reference's: a letter, an index from 0, or its text.

    With this grader, models are sent each case's `choices` under letters. The output's last stated answer counts,
    such as "ANSWER: B"; without one, its first or last line must be an option. "A or B" fails. If a reference such
    as 2 could be an index or a text, it is read as the other references are.

    Args:
        name: Its name in tables. By default, its type.

    Example:
        quiz = lab.add_dataset("quiz", [{"input": "Capital of Peru?", "choices": ["Quito", "Lima"], "expected": "B"}])
        lab.run(quiz, candidates, graders=[ek.Choice()])
    """

    type = "choice"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._usual: Counter[str] = Counter()
        """How many references each reading fits, which settles whether "2" is an index or an option's text."""

    def check(self, cases: Sequence[Case]) -> None:
        self._usual = Counter()
        for case in cases:
            try:
                options = options_of(case)
            except InputError as error:
                raise InputError(f"In case {case.case_id!r}, {error}.") from None
            for reference in map(str, case.references):
                readings = _readings(reference, options)
                self._usual.update(readings.keys())
                if options and not readings and reference == str(len(options)):
                    raise InputError(
                        f"Case {case.case_id!r} expects {reference}, so its options seem to count from 1. "
                        "An index counts from 0: subtract 1, or give letters."
                    )

    def grade(self, case: Case, output: str) -> Grade:
        options = options_of(case)
        wanted = [self._letter_of(reference, options) for reference in references(case)]
        chosen = _chosen(output, options)
        fault = f"chose {chosen}, not {wanted[0]}" if chosen else f"chose no one option; expected {wanted[0]}"
        return Grade.of(chosen in wanted, fault)

    def _letter_of(self, reference: str, options: list[str]) -> str:
        readings = _readings(reference, options)
        if not readings:
            raise Ungradable(f"the reference {reference!r:.80} is no option's letter, index or text")
        most = max(self._usual[kind] for kind in readings)
        likeliest = {kind: letter for kind, letter in readings.items() if self._usual[kind] == most}
        if "letter" not in likeliest and len(set(likeliest.values())) > 1:
            raise Ungradable(f"the reference {reference!r} is one option's index and another's text; give a letter")
        return next(iter(likeliest.values()))


def asks_for_choices(graders: Iterable[Grader]) -> bool:
    return any(isinstance(grader, Choice) or asks_for_choices(grader.parts) for grader in graders)


def _readings(reference: str, options: list[str]) -> dict[str, str]:
    """The letter that a reference means, by each way to read it that fits."""
    letters, text, found = LETTERS[: len(options) or None], reference.strip(), {}
    if (letter := text.strip("().").upper()) in set(letters):
        found["letter"] = letter
    if text.isdecimal() and len(text) < 3 and int(text) < len(letters):
        found["index"] = letters[int(text)]
    if named := _named(text, options):
        found["text"] = named
    return found


def _named(text: str, options: list[str]) -> str | None:
    """The letter of the one option that the text is."""
    if text in options:
        return LETTERS[options.index(text)]
    for case_sensitive in (True, False):
        same = [
            at
            for at, each in enumerate(options)
            if same_text(_plain(text), _plain(each), case_sensitive=case_sensitive)
        ]
        if len(same) == 1:
            return LETTERS[same[0]]
    return None


def _plain(text: str) -> str:
    return bare(_DRESS.sub("", text))


def _chosen(output: str, options: list[str]) -> str | None:
    text = _DRESS.sub("", output.replace("}", "} ")).strip()
    for marker in reversed(list(_MARKER.finditer(text))):
        stated = text[marker.end() : marker.end() + 2000].lstrip().partition("\n")[0]
        if (letter := _stated(stated, options, is_announced=True)) is not None:
            return letter or None
    lines = output.strip().splitlines() or [""]
    ends = {_stated(_DRESS.sub("", line), options, is_announced=False) for line in (lines[0], lines[-1])} - {None}
    return ends.pop() or None if len(ends) == 1 else None


def _stated(line: str, options: list[str], *, is_announced: bool) -> str | None:
    """The letter that a line gives; empty if it gives several, and None if it gives none."""
    match = _LETTER.match(line.strip())
    if not match:
        return _named(line, options)
    letter, rest = match["letter"], match["rest"].rstrip()
    is_alone = not rest.strip(" .)}\"'")
    if is_alone and letter.upper() in LETTERS[: len(options) or None]:
        return letter.upper()
    if named := _named(line, options):
        return named
    if _ANOTHER.match(rest):
        return ""
    is_marked = line.strip()[match.end("letter") :].startswith((".", ")", "]", ":"))
    is_word = not is_marked and (letter.islower() or letter in "AI") and _GOES_ON.match(rest)
    if _named(rest, options) == letter or is_marked or (is_announced and not is_word):
        return letter.upper()
    return None
