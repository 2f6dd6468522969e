"""A client's terms: those that a segment holds, and whether its translation uses them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import regex

from evalkit.core.case import Case
from evalkit.core.errors import InputError, RunRefused
from evalkit.core.spec import check_text, listed
from evalkit.graders.base import Grader
from evalkit.graders.translation import markup
from evalkit.graders.translation.checks import Check, source_of
from evalkit.graders.translation.locales import SPACED_LETTER, WORD_EDGE, folded
from evalkit.graders.translation.variants import Message
lazy from evalkit.readers.terms import read_terms

_ACCESS_KEY = regex.compile(r"&(?=\p{L})")
_PATH = regex.compile(r"(?<!\S)(?:[~.]*+/|[\w-]++(?:\.[\w-]++)++/)[!-~]++", regex.ASCII)
# A term is no part of a longer name, such as plug-in, account_id or account.html.
_START = regex.compile(rf"{WORD_EDGE}(?<!{SPACED_LETTER}[-‐_.](?={SPACED_LETTER}))(?=\S)", regex.V1)
_END = regex.compile(rf"{WORD_EDGE}(?!(?<={SPACED_LETTER})[-‐_.]{SPACED_LETTER})", regex.V1)


def _plain(text: str, gap: str = " ") -> str:
    """Folded, with `gap` for what is not a word, and without the ampersand that marks a menu's access key."""
    words = _PATH.sub("\0", markup.wording(Message.of(text).all_text))
    return str(_ACCESS_KEY.sub("", folded(words.replace("\0", gap))))


@dataclass
class Glossary(Check):
    """Each term in the source has its translation, or one of several, in the output, perhaps inside a longer word.

    A segment that holds no term gets no score. `{glossary}` in a prompt lists the terms that the segment holds.

    Case and the `&` of an access key are ignored. A source term is a whole word, perhaps with `s`, `es` or `ies`, and
    not part of an address or a name such as `plug-in`. The longest term wins. A stem covers its inflections.

    A table has a row for each further translation, and may call its columns `term` and `translation`. TBX may be
    version 2 or 3. A translation whose status is deprecated, superseded or forbidden is left out. A case's own
    `glossary` column takes the place of these terms.

    Args:
        terms: A dict of each source term's translation, or a list of those allowed. Or a TBX file, or a table whose
            columns are `source` and `target`, or languages. A file is read now, and runs store its terms.
        source_lang: The language of the terms, in a file that names its languages. By default, the first.
        target_lang: The language of their translations, in a file that has several.
        name: Its name in tables. By default, its type.

    Example:
        informed = ek.Candidate("big@gpu", prompt="Translate into German. Terms:\\n{glossary}\\n\\n{input}")
        lab.run(dataset, informed, graders=[ek.Glossary("terms.csv")], budget=1)
    """

    type = "glossary"
    terms: Any
    _: KW_ONLY
    source_lang: str | None = None
    target_lang: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("source_lang", "target_lang"):
            check_text(option, getattr(self, option), optional=True)
        is_read = isinstance(self.terms, str | os.PathLike) or hasattr(self.terms, "columns")
        self._direction_is_assumed = is_read and not (self.source_lang or self.target_lang)
        if is_read:
            self.terms = read_terms(self.terms, self.source_lang, self.target_lang)
        if not isinstance(self.terms, Mapping) or not self.terms:
            raise InputError(f"terms must be a file, or a dict like {{'bill': 'Rechnung'}}, not {self.terms!r:.80}.")
        self._entries: dict[str, tuple[str, list[str]]] = {}
        """By plain spelling: the term as it was given, and its translations."""
        for term, given in self.terms.items():
            targets: list[Any] = list(given) if isinstance(given, list | tuple) and given else [given]
            for text in (term, *targets):
                check_text(f"The glossary's entry for {term!r}", text)
            self._entries.setdefault(_plain(term), (term, []))[1].extend(targets)
        for plain, entry in list(self._entries.items()):
            for plural in (f"{plain}s", f"{plain}es", f"{plain[:-1]}ies" if plain.endswith("y") else plain):
                self._entries.setdefault(plural, entry if plain else ("", []))
        self._shortest, self._longest = min(map(len, self._entries)), max(map(len, self._entries))
        self._openings = {plain[: self._shortest] for plain in self._entries}

    def terms_in(self, text: str) -> Mapping[str, Sequence[str]]:
        """The terms that the text holds, each with its translations. The longest wins: "credit card" is no "card"."""
        plain, found, at = _plain(text), {}, 0
        for start in (edge.start() for edge in _START.finditer(plain)):
            if start >= at and plain[start : start + self._shortest] in self._openings:
                ends = [edge.start() for edge in _END.finditer(plain, start + 1, start + self._longest + 3)]
                for end in reversed(ends):
                    term, targets = self._entries.get(plain[start:end], ("", []))
                    if targets:
                        found[term], at = targets, end
                        break
        return found

    def listed_for(self, text: str) -> str:
        """The terms that the text holds, one a line, as a prompt gives them."""
        return "\n".join(f"{term}: {' or '.join(targets)}" for term, targets in self.terms_in(text).items())

    def check(self, cases: Sequence[Case]) -> None:
        if not self._direction_is_assumed or not all(map(self.exempts, cases)):
            return
        backwards = Glossary({target: term for term, targets in self.terms.items() for target in targets})
        if not all(map(backwards.exempts, cases)):
            raise RunRefused(
                f"The sources hold translations from {self.name}, and none of its terms, such as "
                f"{next(iter(self.terms))!r}. If it is the wrong way round, give source_lang= or swap its columns."
            )

    def exempts(self, case: Case) -> str:
        return "" if self.terms_in(source_of(case)) else "the source holds no term of the glossary"

    def fault(self, case: Case, source: str, output: str) -> str:
        given = _plain(output, gap="")
        return "; ".join(
            f"{term!r} should be {' or '.join(map(repr, targets))}"
            for term, targets in self.terms_in(source).items()
            if not any(_plain(target, gap="") in given for target in targets)
        )


def terms_of(graders: Iterable[Grader]) -> dict[str, list[str]]:
    """The terms of every glossary among a run's graders."""
    terms: dict[str, list[str]] = {}
    for grader in graders:
        own = grader.terms if isinstance(grader, Glossary) else terms_of(grader.parts)
        for term, targets in own.items():
            terms[term] = list(dict.fromkeys([*terms.get(term, ()), *listed(targets)]))
    return terms
