"""XLIFF 1.2 and 2.x, with the match data that Trados and XTM add."""

from collections.abc import Iterator
from dataclasses import dataclass

from evalkit.readers.documents.markup import XML_LANG, Element, child, children, inline_text, local_name, parse
from evalkit.readers.documents.segment import Document, Segment, as_context

_CONFIRMED = {"translated", "reviewed", "signed-off", "final"}
_CONFIRMED_IN_TRADOS = {"Translated", "ApprovedTranslation", "ApprovedSignOff"}
_UNTOUCHED = {"new", "needs-translation", "initial"}
_ORIGINS = {
    **dict.fromkeys(["mt", "nmt", "amt", "leveraged-mt", "mt-suggestion"], "mt"),
    **dict.fromkeys(["tm", "document-match", "exact-match", "id-match", "fuzzy-match", "tm-suggestion"], "tm"),
    **dict.fromkeys(["leveraged-tm", "leveraged-repository"], "tm"),
}


@dataclass(slots=True)
class _Status:
    """What the file says about a target."""

    state: str | None
    origin: str | None
    unconfirmed_fuzzy: bool = False


_Part = tuple[str, Element, Element | None, _Status]
"""A segment of a unit: its id, source, target and status."""


def read(document: Document) -> Iterator[Segment]:
    root = parse(document, "XLIFF", ("xliff",))
    files = children(root, "file")
    for file_number, file in enumerate(files, 1):
        prefix = f"{file.get('id') or file.get('original') or file_number}/" if len(files) > 1 else ""
        for number, unit in enumerate(_units(file, True), 1):
            unit_id = prefix + (unit.get("id") or str(number))
            parts = list(_parts_v2(unit) if local_name(unit) == "unit" else _parts_v1(unit))
            context = _notes(unit)
            for part_id, source, target, status in parts:
                text = inline_text(source)
                yield Segment(
                    f"{unit_id}:{part_id}" if len(parts) > 1 else unit_id,
                    text,
                    _current(text, inline_text(target), status),
                    file.get("source-language") or root.get("srcLang"),
                    file.get("target-language") or root.get("trgLang") or _language(child(unit, "target")),
                    file.get("original"),
                    context,
                    status.origin,
                    {"unit": unit_id},
                )


def _units(parent: Element, translate: bool) -> Iterator[Element]:
    """The units to translate. The nearest `translate` attribute decides."""
    translate = {"yes": True, "no": False}.get(parent.get("translate"), translate)
    name = local_name(parent)
    if name in ("file", "body", "group"):
        for element in parent:
            yield from _units(element, translate)
    elif name in ("unit", "trans-unit") and translate:
        yield parent


def _parts_v2(unit: Element) -> Iterator[_Part]:
    for number, segment in enumerate(children(unit, "segment"), 1):
        status = _status(segment.get("state"), segment.get("subState", "").rpartition(":")[2])
        yield segment.get("id") or str(number), child(segment, "source"), child(segment, "target"), status


def _parts_v1(unit: Element) -> Iterator[_Part]:
    target = child(unit, "target")
    attributes = {} if target is None else target.attrib
    state = "final" if unit.get("approved") == "yes" else attributes.get("state")
    status = _status(state, attributes.get("state-qualifier", ""))
    trados = {seg.get("id"): _trados_status(seg) for seg in unit.iterfind("{*}seg-defs/{*}seg")}
    sources, targets = _marked_segments(child(unit, "seg-source")), dict(_marked_segments(target))
    # A target that was not segmented like its source translates only the unit as a whole.
    if not sources or (not targets and inline_text(target).strip()):
        yield "", child(unit, "source"), target, status
        return
    for mid, source in sources:
        yield mid, source, targets.get(mid), trados.get(mid.replace("_x0020_", " "), status)


def _marked_segments(text: Element | None) -> list[tuple[str, Element]]:
    marks = [] if text is None else [mark for mark in text.iter("{*}mrk") if mark.get("mtype") == "seg"]
    return [(mark.get("mid") or str(number), mark) for number, mark in enumerate(marks, 1)]


def _status(state: str | None, qualifier: str) -> _Status:
    return _Status(state, _ORIGINS.get(qualifier), "fuzzy" in qualifier and state not in _CONFIRMED)


def _trados_status(seg: Element) -> _Status:
    origin = _ORIGINS.get(seg.get("origin"))
    if seg.get("conf") in _CONFIRMED_IN_TRADOS:
        return _Status("translated", origin)
    return _Status("new", origin, origin == "tm" and seg.get("percent", "100") != "100")


def _current(source: str, target: str, status: _Status) -> str | None:
    """The target, unless it is a fuzzy match or a copy of the source that waits to be translated."""
    return None if status.unconfirmed_fuzzy or (status.state in _UNTOUCHED and target == source) else target


def _language(text: Element | None) -> str | None:
    return None if text is None else text.get(XML_LANG)


def _notes(unit: Element) -> str:
    notes = [*children(unit, "note"), *unit.iterfind("{*}notes/{*}note")]
    return as_context([unit.get("resname") or unit.get("name"), *(note.text for note in notes)])
