"""Localisation checks, which compare an output with its source and need no reference."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.spec import check_number
from evalkit.core.status import EMPTY_CANDIDATE
from evalkit.graders.base import Grader, is_blank
from evalkit.graders.translation import markup, numbers
from evalkit.graders.translation.locales import conventions_for, folded
from evalkit.graders.translation.variants import Message, Variant, variants

_HAN, _SYLLABLE = regex.compile(r"\p{Han}"), regex.compile(r"[\p{Hangul}\p{Hiragana}\p{Katakana}]")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+")
_DIGIT = regex.compile(r"\d")
_CODE = regex.compile(r"[A-Z]{1,4}|[a-z]")  # PDF, or the v of v1.2
_INTEGER = regex.compile(r"%.*(?:[diu]|<PRI\w+>)")
_POSITION = regex.compile(r"%(\d{1,3})\$")
_PADDING = 10  # characters added to both lengths, since short texts vary most


class Check(Grader):
    """Passes an output in which it finds no fault. A blank output never passes."""

    def fault(self, case: Case, source: str, output: str) -> str:
        """What is wrong with the output, or an empty text if it passes."""
        raise NotImplementedError

    def grade(self, case: Case, output: str) -> Grade:
        fault = EMPTY_CANDIDATE if is_blank(output) else self.fault(case, source_of(case), output)
        return Grade.of(not fault, fault[:500])


class VariantCheck(Check):
    """Checks each plural form or other variant of the output against the source's text for it."""

    def fault_in(self, case: Case, source: str, variant: Variant) -> str:
        """What is wrong with one plural form of the output, or an empty text if it passes."""
        raise NotImplementedError

    def fault(self, case: Case, source: str, output: str) -> str:
        for variant in variants(case, source, output):
            faults = [self.fault_in(case, each, variant) for each in variant.sources]
            if all(faults):
                return f"{variant.name}: {faults[0]}" if variant.name else faults[0]
        return ""


def source_of(case: Case) -> str:
    """The input or, of a conversation, the last user turn."""
    if isinstance(case.input, str):
        return case.input
    turns = [turn["content"] for turn in case.input if turn["role"] == "user"]
    return turns[-1] if turns else case.input_text


def _changes(lost: Iterable[str], added: Iterable[str]) -> str:
    listed = {"lacks": ", ".join(lost), "adds": ", ".join(added)}
    return "; ".join(f"{change} {parts}" for change, parts in listed.items() if parts)


@dataclass
class Placeholders(VariantCheck):
    """The output has the source's printf, ICU, brace and dollar placeholders, and no others.

    It knows printf (`%s`, `%2$d`, `%,d`, `%(name)s`, `%<name>s`), Apple's (`%@`, `%#@files@`), Qt (`%1`, `%L1`, `%n`),
    `%name%`, braces (`{0}`, `{name}`, `{{name}}`, `%{name}`) and dollars (`$name`, `${name}`, `$(name)`, `$t(key)`).
    Unnumbered printf placeholders keep their order, unless the output numbers them. A URL's `%E5` is none, and `$1`
    is a price, which `Numbers` checks.

    An ICU message may have the target language's own plural forms, but keeps `other`, exact matches such as `=0`, and
    a select's keys. `#` and `{n}` are the same. A form may leave the count out only if it implies it, as `one` does
    in German and does not in Russian, where it also serves 21.

    Each form of a gettext plural is a case. As in `msgfmt -c`, a form for only a few numbers may leave the count out,
    and the others have every placeholder of `msgid_plural`. Unlike `msgfmt`, it lets no other placeholder go.

    Args:
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Placeholders()])
    """

    type = "placeholders"

    def fault(self, case: Case, source: str, output: str) -> str:
        if "," in source + output:
            wanted, given = Message.of(source).branches, Message.of(output).branches
            if changes := _changes(sorted(wanted - given), sorted(given - wanted)):
                return changes
        return super().fault(case, source, output)

    def fault_in(self, case: Case, source: str, variant: Variant) -> str:
        output = variant.output
        wanted, given = Counter(markup.placeholders(source)), Counter(markup.placeholders(output))
        for count in variant.counts:  # a form may show its number more or less often than the source's does
            if count in given or count in variant.implied:
                del wanted[count], given[count]
        if variant.is_for_few_numbers and not variant.counts:
            del wanted[_omitted_count(wanted, given)]
        if "%" in source and "%1" not in wanted:  # Turkish writes 5% as %5
            given = Counter(name for name in given.elements() if name in wanted or not name.lstrip("%").isdigit())
        if "%%" in source and _lone_percent(output) and not _lone_percent(source):
            given["% for %%"] = 1
        return _changes(wanted - given, given - wanted)


def _omitted_count(wanted: Counter[str], given: Counter[str]) -> str:
    """The one placeholder that a gettext form lacks, if it can be the count. printf cannot skip an argument."""
    if len(lost := list(wanted - given)) != 1:
        return ""
    integers = [name for name in wanted if _INTEGER.fullmatch(name)]
    if integers and lost[0] not in integers:
        return ""
    position = _POSITION.match(lost[0])
    return "" if position and int(position[1]) < len(wanted) else lost[0]


def _lone_percent(text: str) -> bool:
    return "%" in markup.prose(text).replace("%%", "")


@dataclass
class Tags(VariantCheck):
    """The output has the source's inline tags and no others. They may move, but pairs must still nest.

    The values of `alt`, `title`, `label`, `aria-label` and `placeholder` may be translated.

    Args:
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Tags()])
    """

    type = "tags"

    def fault_in(self, case: Case, source: str, variant: Variant) -> str:
        wanted, given = markup.tags(source), markup.tags(variant.output)
        if changes := _changes(Counter(wanted) - Counter(given), Counter(given) - Counter(wanted)):
            return changes
        return "the tags no longer nest" if markup.well_nested(wanted) and not markup.well_nested(given) else ""


@dataclass
class Numbers(VariantCheck):
    """The output has the source's numbers and no others, each read as its text's language writes them.

    Separators, magnitudes, months, times of day and numbers in words are read by CLDR's rules for the case's
    `source_lang` and `target_lang`, in any digits. Converted units fail. A text with no language may be read as any
    of 16 common ones, so an output's `1.250` passes for both values. Where they disagree on a source, it is read as
    English, unless the target is English. Two months that are both in words are not compared, since "may" and "mar"
    are other words too: `Jan 3` passes as `3. Februar`.

    | English | Passes | Fails |
    |---|---|---|
    | `1.250 mg` | German `1,250 mg` | German `1.250 mg`, `1250 mg` |
    | `5 billion` | `5 Milliarden`, `fünf Milliarden`, `50亿` | `5 Billionen`, `5` |
    | `7:30 pm` | `19.30`, `19 h 30`, `19時30分`, `7:30` | `午前7時30分` |
    | `Jan 3` | `1月3日` | `2月3日` |

    Args:
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Numbers()])
    """

    type = "numbers"

    def fault_in(self, case: Case, source: str, variant: Variant) -> str:
        source, output = markup.wording(source), markup.wording(variant.output)
        if not _DIGIT.search(source + output):
            return ""
        target = conventions_for(str(case.get("target_lang", "")))
        # 1.250 must mean one thing in the source, so without a language it is read as English, unless the target is.
        into_english = [locale.language for locale in target.locales] == ["en"]
        origin = conventions_for(str(case.get("source_lang", "")), presume_english=not into_english)
        wanted, given = numbers.Text(source, origin), numbers.Text(output, target)
        lost, added = wanted.lacking_from(given), given.lacking_from(wanted)
        if variant.is_for_few_numbers or variant.counts:  # "1 file" and "# file" may stand for each other
            lost = [number for number in lost if number.written != "1"]
        if variant.is_for_few_numbers:
            added = [number for number in added if number.written not in ("0", "1", "2")]
        return _changes(dict.fromkeys(n.written for n in lost), dict.fromkeys(n.written for n in added))


@dataclass
class LengthRatio(VariantCheck):
    """The output is from `low` to `high` times as long as the source.

    Lengths leave out tags and placeholders. A Han character counts as three letters, and a kana or Hangul syllable as
    two. Ten is added to both lengths, so that `OK` may become `Einverstanden`.

    Args:
        low: The lowest ratio that passes.
        high: The highest ratio that passes.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.LengthRatio(0.7, 1.5)])
    """

    type = "length_ratio"
    low: float = 0.5
    high: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("low", self.low)
        check_number("high", self.high, self.low)

    def fault_in(self, case: Case, source: str, variant: Variant) -> str:
        ratio = (_length(variant.output) + _PADDING) / (_length(source) + _PADDING)
        return "" if self.low <= ratio <= self.high else f"{ratio:.2f} times the source's length"


def _length(text: str) -> int:
    """In Latin letters, of which a Chinese character stands for about three, and a kana or Hangul syllable two."""
    text = markup.prose(unicodedata.normalize("NFC", text)).strip()
    return len(text) + 2 * len(_HAN.findall(text)) + len(_SYLLABLE.findall(text))


@dataclass
class Translated(Check):
    """The output is not a copy of the source, unless there was nothing to translate or a reference is a copy too.

    A source of only placeholders, numbers, addresses and short acronyms has nothing to translate. The output's
    language is not identified.

    Args:
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Translated()])
    """

    type = "translated"

    def fault(self, case: Case, source: str, output: str) -> str:
        words = _words(source)
        if all(map(_CODE.fullmatch, words)):
            return ""
        copy = folded(" ".join(words))

        def copies(text: str) -> bool:
            given = folded(" ".join(_words(text)))
            return given == copy or (len(words) > 3 and f" {copy} " in f" {given} ")

        if not _words(output):
            return "the output has no words"
        untranslated = copies(output) and not any(copies(str(reference)) for reference in case.references)
        return "the source is copied, not translated" if untranslated else ""


def _words(text: str) -> list[str]:
    return list(_WORD.findall(markup.wording(Message.of(text).all_text)))
