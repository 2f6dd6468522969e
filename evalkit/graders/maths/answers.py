"""Finds the answer in a text: the whole of its last number or formula, never a piece of it."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from itertools import islice

import regex

from evalkit.graders.maths.numerals import ARITHMETIC, GLUE, standardised


@dataclass(frozen=True)
class Formula:
    """More than a numeral, so that it takes algebra to compare."""

    latex: str

    def __str__(self) -> str:
        return self.latex


@dataclass(frozen=True)
class Colons:
    """A time or a ratio. Which it is cannot be known, so 9:30 is not 3:10."""

    parts: tuple[Decimal, ...]
    half_of_day: str

    def __str__(self) -> str:
        return f"{':'.join(map(str, self.parts))} {self.half_of_day}".strip()


@dataclass(frozen=True)
class Several:
    """A list, such as an equation's roots, which is wanted whole and in any order."""

    parts: tuple[Answer, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts))


type Answer = Decimal | Colons | Formula | Several


class NoAnswer(Exception):
    """Says why a text gives no answer, as the end of a sentence about that text."""


_REACH = 500  # characters each side of the last digit, which bounds the work on any output
_MOST_BOXES = 10
_DIGIT = regex.compile(r"(?r)[\d¼-¾⅐-⅞π∞]|\\pi|\\infty")
_BOX = regex.compile(r"(?r)\\(?:boxed|fbox)\s*(?=\{)")
_PLAIN_ENDING = regex.compile(r"(?r)(?:^|[^\d\s]: |[^<>!]= |#### | is )(-?[0-9]+(?:\.[0-9]+)?)\.?\s*\Z")
_PROSE = regex.compile(r"(?V1)\A[[\p{L} ,.']--π]* (?=[\p{L}--π]{4,} )")  # up to its last word, which no term spans
_CONCLUSION = regex.compile(r"(?r)(?:####|\b(?:[Aa]nswer(?: is|:)|A:)|(?<=\w\w|\d)[.!?] )(?=.*\d)")

# In these patterns ~ is GLUE.
_SIGN = r"[+*/^×·÷±<>≤≥≠:_]"
_PIECE = r"""\d++(?:\.\d++)?(?:[eE][-+]?\d++)?(?:[\ ~]\d++/\d++)? | (?<![\w.])\.\d++
    | \\[a-zA-Z]++\ ? | [π∞√∛] | (?<=~)!
    | (?<![a-zA-Z])(?:sin|cos|tan|ln|log|exp)(?=\ ?[\d(_])\ ?
    | (?<!\p{L})(?:pi|[a-zα-ω]|(?<=\d)(?:[A-Z]|[abcxyz]{2,3})|(?<=\+.?)C)(?!\p{L})  # variables, not words
"""


def _operand(depth: int) -> str:
    """A piece, or brackets with no words in them. A recursive pattern takes minutes on brackets that never close."""
    return rf"(?>{_PIECE} | \\?[(\[{{] (?:{_operand(depth - 1)}|{_SIGN}|[-,\ ~])++ \\?[)\]}}])" if depth else _PIECE


_TERM = regex.compile(
    rf"""(?:(?<![^\W\u0e00-\ud7ff])(?<![)\]%-])-~?|±\ ?)?  # not the hyphen of "covid-19", but the minus of "是-5"
        {_operand(5)}
        (?: (?: ~?(?:{_SIGN}|-)~?-? | \ (?:{_SIGN}|[-x])\ -? | \ (?=[\\π√]) | ~ )? {_operand(5)} )*+
        (?:(?<=:\d\d)[\ ~]*(?i:[ap]\.?m)\b)?
    """.replace("~", GLUE),
    regex.VERBOSE,
)
_NUMBER = regex.compile(
    r"""(?P<minus>-\ ?)?
        (?: (?:(?P<whole>\d+)\ ?)?\\frac\{(?P<over>-?\d+)\}\{(?P<under>\d+)\}
          | (?P<whole>\d+)[\ -](?P<over>\d+)/(?P<under>\d+)
          | (?P<over>[\d.]+(?:[eE][-+]?\d+)?)
            (?: \ ?/\ ?(?P<under>-?[\d.]+)
              | (?P<tens>\ ?(?:[×x*·]|\\times|\\cdot)\ ?10)?\^\{(?P<power>[-+]?\d+)\} )? )
        (?:\ ?[mgshlLVWANJCF]?(?:/[a-z])?)                       # a unit of one letter
    """,
    regex.VERBOSE,
)
_COLONS = regex.compile(r"(?i)(?:(?P<part>\d+(?:\.\d+)?)(?: ?: ?)?)+ *(?:(?P<half>[ap])\.?m)?")
_WRAPPED = regex.compile(r"[(\[{] ?([^,()\[\]{}]+?) ?[)\]}]")
_MATRIX = regex.compile(r"(?rs)\\begin\{[pb]matrix\}.{1,500}?\\end\{[pb]matrix\}")
_UNKNOWN = regex.compile(rf"(?<![\w\\])[a-z][ {GLUE}]*=")
_COMMA = regex.compile(rf"[ {GLUE}]*(?:,[ {GLUE}]*(?:and)?|and)[ {GLUE}]*")
_UNWORKED = regex.compile(r"(?:[-+*/×·÷\d.() ]|(?<=\d ?)x(?= ?\d)|\\times|\\cdot|\\div)+")
_VARIABLE = regex.compile(r"(?<![\\a-zA-Z])[a-z](?![a-zA-Z])")
_OPERATION = regex.compile(r"(?<!\([^)]*)(?:[-+^/]|\d ?[a-z])")


def in_output(text: str) -> Answer:
    """What is in the last box, or else the last number or formula."""
    if plain := _plain_ending(text):
        return Decimal(plain)
    if matrix := _matrix(text):
        return matrix
    if boxes := _boxes(text):
        return _only_answer(standardised(boxes[-1]))
    return _read(_terms(standardised(_last_line(text)))[-1])


def list_in_output(text: str) -> Several:
    """What is in its boxes, or else the list that it ends in. Roots are often given as `x = 1 or x = 2`."""
    passage = standardised(", ".join(dict.fromkeys(_boxes(text))) or _last_line(text))
    terms, _ = _last_list(regex.sub(r"\bor\b|;", ",", passage))
    return Several(tuple(map(_read, terms)))


def in_reference(text: str) -> Answer:
    """As in an output, but only if the boxes, or else the last sentence, leave no choice."""
    if "=" not in text.rstrip().rpartition("\n")[2] and (plain := _plain_ending(text)):
        return Decimal(plain)
    if matrix := _matrix(text):
        return matrix
    boxes = list(dict.fromkeys(_boxes(text)))
    passage = standardised(", ".join(boxes) or _last_line(text))
    terms, is_all = _last_list(passage)
    # Two boxes may be two parts of a question, and two unknowns are not in any order.
    if is_all and len(terms) > 1 and len(boxes) < 2 and len({each[0] for each in _UNKNOWN.findall(passage)}) < 2:
        return Several(tuple(map(_read, terms)))
    if conclusion := _CONCLUSION.search(passage):
        passage = passage[conclusion.end() :]
    left, equals, _ = passage.partition("=")
    unknown = "".join(match[0] for match in _TERM.finditer(left) if not left[match.end() :].strip(f" {GLUE}"))
    if equals and _VARIABLE.search(unknown) and _OPERATION.search(unknown.replace(GLUE, " ")):
        raise NoAnswer("is an equation; give its solution")
    return _only_answer(passage)


def _only_answer(passage: str) -> Answer:
    *working, result = passage.split("=")
    terms = _terms(result)
    if len(set(terms)) > 1 or any(regex.search(r"[,;]|\b(?:or|and)\b", side) for side in working[1:]):
        raise NoAnswer("holds several numbers where one is wanted")
    return _read(terms[0])


def _last_list(passage: str) -> tuple[list[str], bool]:
    """The last terms with only commas or "and" between them, and whether the passage holds nothing else."""
    passage = _UNKNOWN.sub("", passage)
    found = [match for match in _TERM.finditer(passage) if _DIGIT.search(match[0])]
    if not found:
        raise NoAnswer("holds no number")
    listed = [found.pop()]
    while found and _COMMA.fullmatch(passage, found[-1].end(), listed[0].start()):
        listed.insert(0, found.pop())
    rest = passage[: listed[0].start()] + passage[listed[-1].end() :]
    return [match[0].replace(GLUE, " ").strip() for match in listed], not rest.strip(f" .\n{GLUE}")


def _matrix(text: str) -> Formula | None:
    """The matrix or vector that is the whole of the last box, or else has no number after it."""
    if "matrix}" not in text:
        return None
    passage = (_boxes(text) or [text])[-1]
    match = _MATRIX.search(passage)
    if not match or _DIGIT.search(passage, match.end()):
        return None
    has_factor = regex.search(
        r"(?:[-+\d}]|\\times|\\cdot)\s*\Z", passage[: match.start()][-_REACH:].rpartition("\n")[2]
    )
    if has_factor:
        raise NoAnswer("ends in a matrix in a sum that is not worked out")
    return Formula(" ".join(match[0].split()))


def _plain_ending(text: str) -> str | None:
    """Most texts end in a bare number, and need none of the work below."""
    match = _PLAIN_ENDING.match(text)
    return match[1] if match and "\\" not in text else None


def _boxes(text: str) -> list[str]:
    """The formulas in the last few boxes."""
    formulas = []
    for box in islice(_BOX.finditer(text), _MOST_BOXES):
        rest, depth = text[box.end() : box.end() + _REACH], 0
        for at, character in enumerate(rest):
            depth += (character == "{") - (character == "}")
            if not depth:
                formulas.append(rf"\({' '.join(rest[1:at].split())} \)")
                break
    return formulas[::-1]


def _last_line(text: str) -> str:
    if not (digit := _DIGIT.search(text)):
        raise NoAnswer("holds no number")
    before, after = text[max(0, digit.start() - _REACH) : digit.start()], text[digit.start() : digit.end() + _REACH]
    return str(_PROSE.sub("", before.rpartition("\n")[2])) + after.partition("\n")[0]


def _terms(text: str) -> list[str]:
    terms = [match[0].replace(GLUE, " ").strip() for match in _TERM.finditer(text) if _DIGIT.search(match[0])]
    if not terms:
        raise NoAnswer("holds no number")
    return terms


def _read(term: str) -> Answer:
    if wrapped := _WRAPPED.fullmatch(term):
        term = wrapped[1]
    if number := _NUMBER.fullmatch(term):
        return _value(number)
    if ":" in term and (colons := _COLONS.fullmatch(term)):
        return Colons(
            tuple(map(Decimal, colons.captures("part"))), f"{colons['half'].lower()}m" if colons["half"] else ""
        )
    # Working it out would pass a candidate that only repeats the question.
    if _UNWORKED.fullmatch(term):
        raise NoAnswer(f"ends in {term}, which is not one number")
    return Formula(term)


def _value(number: regex.Match[str]) -> Decimal:
    with localcontext(ARITHMETIC):
        value = Decimal(number["over"])
        if number["under"]:
            under = Decimal(number["under"])
            value = (Decimal(number["whole"] or 0) * under + value) / under
        if number["tens"]:
            value *= 10 ** Decimal(number["power"])
        elif number["power"]:
            value **= Decimal(number["power"])
    if not value.is_finite():
        raise NoAnswer(f"ends in {number[0]}, which has no finite value")
    return value.copy_negate() if number["minus"] else value
