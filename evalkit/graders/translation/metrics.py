"""chrF, BLEU and TER, with sacreBLEU's tokenisers, scale and signatures."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any

import numpy as np
import regex
lazy from sacrebleu import metrics

from evalkit.core.case import Case
from evalkit.core.errors import InputError, RunRefused, not_found
from evalkit.core.grade import Grade
from evalkit.core.languages import locale_for
from evalkit.core.spec import check_number, check_switch
from evalkit.gateway.session import Session
from evalkit.gateway.workers import Outcome
from evalkit.graders.base import Grader, Ungradable
from evalkit.graders.text import references
from evalkit.graders.translation import ngrams

Segment = tuple[str, list[str], str]
"""An output, its references, and the tokeniser for their language."""

_BATCH_SIZE = 256
_TOKENISERS = ("13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab")  # sacreBLEU's others download a model
_LANGUAGES = {
    "zh": "zh zho chi cmn yue chinese mandarin cantonese 中文 简体中文 繁體中文",
    "ja-mecab": "ja jp jpn japanese 日本語",
    "ko-mecab": "ko kor korean 한국어",
    "char": "th tha thai lo lao km khm khmer my mya bur burmese bo bod tib tibetan dz dzo dzongkha",
}
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_KANA, _HAN = regex.compile(r"[\p{Hiragana}\p{Katakana}]"), regex.compile(r"\p{Han}")


@cache
def tokeniser_for(language: str) -> str | None:
    """From a code such as `zh-Hant` or `jpn_Jpan`, or a name such as `Simplified Chinese`. None for an unknown one."""
    words = re.findall(r"[^\W_]+", language.lower())
    names = {*words[:1], *(word for word in words if len(word) > 4)}  # the MY of ms-MY is a country
    for tokeniser, known in _LANGUAGES.items():
        if names & set(known.split()):
            return tokeniser
    return "13a" if words and locale_for(language) else None


def _tokeniser_by_script(references: list[str]) -> str:
    text = " ".join(references)
    if text.isascii() or len(_UNSPACED.findall(text)) <= len(text.split()):  # a quoted name changes nothing
        return "13a"
    if _KANA.search(text):
        return "ja-mecab"
    return "zh" if _HAN.search(text) else "char"


@cache
def _sacrebleu(metric: str, **settings: Any) -> Any:
    return getattr(metrics, metric)(**settings)


def _references(case: Case) -> list[str]:
    return [text for text in references(case) if text.strip()] if case.references else []


class Metric(Grader):
    """A grade has the sentence's score, and in `detail` the counts that add up to the corpus score."""

    range = (0.0, 100.0)
    _usual = "13a"
    """The tokeniser that suits most of the references whose language is not given."""

    def _original(self, tokeniser: str) -> Any:
        """sacreBLEU's metric with these settings."""
        raise NotImplementedError

    def _measure(self, segments: Sequence[Segment]) -> tuple[ngrams.Floats, ngrams.Integers]:
        raise NotImplementedError

    def _tokeniser(self, case: Case) -> str:
        if named := tokeniser_for(str(case.get("target_lang", ""))):
            return named
        own = _tokeniser_by_script(_references(case))
        # An "OK" among Chinese, or a title without kana among Japanese, is tokenised as the rest are.
        return self._usual if own == "13a" or (own, self._usual) == ("zh", "ja-mecab") else own

    def _segment(self, case: Case, output: str) -> Segment:
        if not (wanted := _references(case)):
            raise Ungradable("the case has no reference in 'expected'")
        return output, wanted, self._tokeniser(case)

    def check(self, cases: Sequence[Case]) -> None:
        if not any(map(_references, cases)):
            raise RunRefused(
                f"{self.name} needs references, and no case has one. Add an 'expected' column, or use graders "
                "that need none, such as Placeholders(), Numbers() or Mqm(model)."
            )
        unnamed = (_references(case) for case in cases if not tokeniser_for(str(case.get("target_lang", ""))))
        scripts = Counter(_tokeniser_by_script(references) for references in unnamed if references)
        self._usual = max(scripts, key=scripts.__getitem__, default="13a")
        self.signature(cases)  # loads every tokeniser

    def signature(self, cases: Sequence[Case]) -> str:
        usable = [(self._tokeniser(case), count) for case in cases if (count := len(_references(case)))]
        counts = {count for _, count in usable}
        tokenisers = {tokeniser for tokeniser, _ in usable}
        return " + ".join(sorted({self._signed(each, min(counts) if len(counts) == 1 else -1) for each in tokenisers}))

    def _signed(self, tokeniser: str, reference_count: int) -> str:
        original = self._original(tokeniser)
        original.num_refs = reference_count
        return str(original.get_signature())

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        graded: tuple[Grade, float] = await session.gateway.workers.batched(
            id(self), self._grades, self._segment(case, output), size=_BATCH_SIZE
        )
        return graded[0]

    def _grades(self, segments: Sequence[Segment]) -> list[Outcome]:
        scores, counts = self._measure(segments)
        return [(Grade(score, detail=own), None) for score, own in zip(scores.tolist(), counts.tolist(), strict=True)]


@dataclass(kw_only=True)
class ChrF(Metric):
    """The F-score of character n-grams, from 0 to 100, against the reference that suits best.

    Args:
        word_order: The longest word n-grams to count as well. 2 makes it chrF++.
        lowercase: Whether to ignore case.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.ChrF(word_order=2)])
    """

    type = "chrf"
    corpus = staticmethod(ngrams.chrf)
    word_order: int = 0
    lowercase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("word_order", self.word_order, 0, 6, whole=True)
        check_switch("lowercase", self.lowercase)

    def _original(self, tokeniser: str = "") -> Any:
        return _sacrebleu("CHRF", word_order=self.word_order, lowercase=self.lowercase)

    def _measure(self, segments: Sequence[Segment]) -> tuple[ngrams.Floats, ngrams.Integers]:
        prepared, words = self._original()._preprocess_segment, self._original()._remove_punctuation
        pairs = [(prepared(output), prepared(reference)) for output, wanted, _ in segments for reference in wanted]
        counts = ngrams.chrf_counts([["".join(text.split()) for text in pair] for pair in pairs], ngrams.CHRF_ORDER)
        if self.word_order:
            of_words = ngrams.chrf_counts([list(map(words, pair)) for pair in pairs], self.word_order)
            counts = np.hstack([counts, of_words])
        scores, sizes = ngrams.chrf(counts.astype(float)), [len(wanted) for _, wanted, _ in segments]
        best = np.lexsort((-scores, np.repeat(np.arange(len(sizes)), sizes)))[np.cumsum(sizes) - sizes]
        return scores[best], counts[best]


@dataclass(kw_only=True)
class Bleu(Metric):
    """BLEU, from 0 to 100, as sacreBLEU computes it.

    Chinese is tokenised by "zh"; Japanese and Korean by MeCab, after `pip install "sacrebleu[ja]"` or `[ko]`; Thai,
    Lao, Khmer, Burmese, Tibetan and Dzongkha by "char"; and any other language by "13a". Nothing is downloaded, so
    SentencePiece is not offered. A sentence's score leaves out n-gram orders longer than the sentence.

    Args:
        tokenize: "13a", "intl", "char", "none", "zh", "ja-mecab" or "ko-mecab". By default it follows each case's
            `target_lang` or, without one, the script of the references.
        lowercase: Whether to ignore case.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Bleu()])
    """

    type = "bleu"
    corpus = staticmethod(ngrams.bleu)
    tokenize: str | None = None
    lowercase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("lowercase", self.lowercase)
        if self.tokenize not in (None, *_TOKENISERS):
            raise InputError(str(not_found("tokeniser", self.tokenize, _TOKENISERS)))

    def _tokeniser(self, case: Case) -> str:
        return self.tokenize or super()._tokeniser(case)

    def _original(self, tokeniser: str) -> Any:
        try:
            return _sacrebleu("BLEU", tokenize=tokeniser, lowercase=self.lowercase)
        except RuntimeError:
            raise RunRefused(
                f"BLEU needs the {tokeniser} tokeniser for these cases, and it is not installed. "
                f'Run: pip install "sacrebleu[{tokeniser[:2]}]", and restart Python. ChrF() needs no tokeniser.'
            ) from None

    def _measure(self, segments: Sequence[Segment]) -> tuple[ngrams.Floats, ngrams.Integers]:
        groups = [
            [text.split() for text in map(self._original(tokeniser)._preprocess_segment, (output, *wanted))]
            for output, wanted, tokeniser in segments
        ]
        counts = ngrams.bleu_counts(groups)
        return ngrams.bleu(counts.astype(float), sentence=True), counts


@dataclass(kw_only=True)
class Ter(Metric):
    """Edits for each 100 words of the reference. Lower is better, and there is no highest score.

    In Chinese and Japanese, text is normalised and each Han character or run of kana is a word. In Thai, Lao, Khmer,
    Burmese, Tibetan and Dzongkha each character is one, and the signature adds `split:char`.

    Args:
        case_sensitive: Whether upper and lower case differ.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Ter()])
    """

    type = "ter"
    range, lower_is_better = (0.0, inf), True
    corpus = staticmethod(ngrams.ter)
    case_sensitive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("case_sensitive", self.case_sensitive)

    def _original(self, tokeniser: str) -> Any:
        return _ter(tokeniser, self.case_sensitive)

    def _signed(self, tokeniser: str, reference_count: int) -> str:
        signature = super()._signed(tokeniser, reference_count)
        return f"{signature}|split:char" if tokeniser == "char" else signature

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        counts = await session.gateway.workers.compute(_edits, *self._segment(case, output), self.case_sensitive)
        return Grade(100 * counts[0] / counts[1], detail=counts)


def _ter(tokeniser: str, case_sensitive: bool) -> Any:
    asian = tokeniser in ("zh", "ja-mecab")  # sacreBLEU splits their characters only while it normalises
    return _sacrebleu("TER", normalized=asian, asian_support=asian, case_sensitive=case_sensitive)


def _edits(output: str, wanted: list[str], tokeniser: str, case_sensitive: bool) -> list[float]:
    if tokeniser == "char":
        output, *wanted = map(" ".join, (output, *wanted))
    score = _ter(tokeniser, case_sensitive).sentence_score(output, wanted)
    return [score.num_edits, score.ref_length]
