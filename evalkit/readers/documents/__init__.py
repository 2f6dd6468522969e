"""Documents and translation files, read as one case for each segment."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath
from evalkit.readers.documents import tmx
from evalkit.readers.documents.docx import Docx
from evalkit.readers.documents.markdown import Markdown
from evalkit.readers.documents.po import Catalogue
from evalkit.readers.documents.segment import Document, Segment, differ, has_text, split_sentences
from evalkit.readers.documents.subtitles import Subtitles
from evalkit.readers.documents.xliff import Xliff
from evalkit.readers.formats.files import read_bytes, suffix_of


class Walk(Protocol):
    """One pass over a file. Each segment that it reads knows how to put a translation in its own place."""

    segments: list[Segment]

    def save(self) -> bytes:
        """The file, with the translations that were put."""


_BILINGUAL: dict[str, Callable[[Document], Walk]] = {
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], Xliff),
    **dict.fromkeys([".po", ".pot"], Catalogue),
}
_RUNNING_TEXT: dict[str, Callable[[Document], Walk]] = {
    ".srt": Subtitles,
    ".docx": Docx,
    ".md": Markdown,
    ".markdown": Markdown,
}
WRITABLE = _BILINGUAL | _RUNNING_TEXT
SUFFIXES = frozenset([*WRITABLE, ".tmx"])


def is_bilingual(path: FilePath) -> bool:
    return suffix_of(path) not in _RUNNING_TEXT


def load(path: FilePath, source_lang: str | None = None, target_lang: str | None = None) -> Document:
    return Document(Path(path).name.removesuffix(".gz"), read_bytes(path), source_lang, target_lang)


def read_document(document: Document, segment: str | None = None) -> list[dict[str, Any]]:
    """A document's segments in reading order. `segment="sentence"` also splits those that have no translation."""
    if segment not in (None, "sentence"):
        raise InputError(
            f"segment={segment!r} is unknown. Use 'sentence', or leave it out for the file's own segments."
        )
    walk = WRITABLE.get(suffix_of(document.name))
    segments = list(segments_by_id(walk(document).segments if walk else tmx.read(document), document).values())
    if segment:
        segments = [sentence for found in segments for sentence in sentences(found)]
    if not is_bilingual(document.name):
        for before, found in pairwise(segments):
            found.context = before.source
    return [_row(found, case_id, document.name) for found, case_id in zip(segments, _unique_ids(segments), strict=True)]


def segments_by_id(found: Iterable[Segment], document: Document) -> dict[str, Segment]:
    """The segments that have text to translate, each with an id of its own."""
    segments = [each for each in found if has_text(each.source)]
    if not segments:
        raise InputError(
            f"{document.name} has no text to translate. Check that it is the right file, and not an empty export."
        )
    segments = _in_languages(segments, document)
    for each, case_id in zip(segments, list(_unique_ids(segments)), strict=True):
        each.id = case_id
    return {each.id: each for each in segments}


def _in_languages(segments: list[Segment], document: Document) -> list[Segment]:
    """Gives segments the languages asked for. A translation never becomes the reference for another language."""
    source, target = document.source_lang, document.target_lang
    kept = [found for found in segments if not differ(found.source_lang, source)]
    if any(found.target for found in kept):
        kept = [found for found in kept if not differ(found.target_lang, target)]
    if not kept:
        pairs = ", ".join(dict.fromkeys(f"{found.source_lang or '?'} to {found.target_lang}" for found in segments))
        raise InputError(
            f"{document.name} holds {pairs}, which does not fit source_lang={source!r}, target_lang={target!r}. "
            "Leave these options out, or correct the languages in the file."
        )
    for found in kept:
        found.source_lang, found.target_lang = source or found.source_lang, target or found.target_lang
    return kept


def sentences(whole: Segment) -> list[Segment]:
    parts = [] if whole.target or whole.group else split_sentences(whole.source, whole.source_lang)
    if len(parts) < 2:
        return [whole]
    return [replace(whole, id=f"{whole.id}.{number}", source=part) for number, part in enumerate(parts, 1)]


def _unique_ids(segments: list[Segment]) -> Iterator[str]:
    """Real exports repeat ids, so later uses become `id#2`, `id#3`."""
    taken = {found.id for found in segments}
    uses: Counter[str] = Counter()
    for found in segments:
        uses[found.id] += 1
        case_id = found.id
        while uses[found.id] > 1 and (case_id := f"{found.id}#{uses[found.id]}") in taken:
            uses[found.id] += 1
        yield case_id


def _row(found: Segment, case_id: str, file_name: str) -> dict[str, Any]:
    translated = has_text(found.target or "")
    return {
        "case_id": case_id,
        "input": found.source,
        "expected": found.target if translated else None,
        "document": found.document or file_name,
        "source_lang": found.source_lang,
        "target_lang": found.target_lang,
        "context": found.context or None,
        "reference_origin": found.origin if translated else None,
        **found.extra,
    }
