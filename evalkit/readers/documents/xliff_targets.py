"""Translations into XLIFF targets, with the source's own codes, marked as machine output."""

import re
from collections import defaultdict
from copy import deepcopy

lazy from lxml import etree

from evalkit.readers.documents.markup import (
    NOT_XML,
    XML_LANG,
    Element,
    child,
    inline_text,
    marked_segments,
    require_xml,
)
from evalkit.readers.documents.segment import CODE, Unfit, differ, has_text, with_codes


def put_v2(segment: Element, language: str | None, text: str) -> None:
    source = child(segment, "source")
    filled = _filled(source, text)
    _take_content(_target(segment, source, language), filled)
    segment.set("state", "translated")
    segment.set("subState", "evalkit:mt")
    if language:
        _state_language(segment.getroottree().getroot(), "trgLang", language)


def put_v1(
    unit: Element, source: Element, position: int | None, trados: Element | None, language: str | None, text: str
) -> None:
    """`position` is the segment's among those of the unit, or None if the unit is translated as a whole."""
    if trados is not None and trados.get("locked") == "true":
        raise Unfit("it is locked")
    require_xml(text)
    filled = _filled(source, text)
    segmented = child(unit, "seg-source")
    target = _target(unit, child(unit, "source") if segmented is None else segmented, language)
    state = "needs-review-translation"
    if position is None:
        _take_content(target, filled)
    else:
        marks = _segment_like(segmented, target)
        _take_content(marks[position], filled)
        pairs = zip(marked_segments(segmented), marks, strict=True)
        if any(has_text(inline_text(own)) and not has_text(inline_text(mark)) for (_, own), mark in pairs):
            state = "needs-translation"
    if trados is None:
        target.set("state", state)
        target.set("state-qualifier", "mt-suggestion")
    else:  # Trados keeps a status for each segment
        for match_data in ("percent", "struct-match", "text-match"):
            trados.attrib.pop(match_data, None)
        trados.attrib.update({"conf": "Draft", "origin": "mt", "origin-system": "evalkit"})
    if unit.get("approved") == "yes":
        unit.set("approved", "no")
    if language:
        _state_language(next(unit.iterancestors("{*}file")), "target-language", language)


def _state_language(element: Element, attribute: str, language: str) -> None:
    if not element.get(attribute) or differ(element.get(attribute), language):
        element.set(attribute, language)


def _target(parent: Element, after: Element, language: str | None) -> Element:
    target = child(parent, "target")
    if target is None:
        target = etree.SubElement(parent, etree.QName(etree.QName(after).namespace, "target"))
        target.attrib.update({name: value for name, value in after.items() if name.endswith("}space")})
        after.addnext(target)
        previous = after.getprevious()
        target.tail = after.tail
        after.tail = parent.text if previous is None else previous.tail
    if language and target.get(XML_LANG):
        _state_language(target, XML_LANG, language)
    return target


def _segment_like(source: Element, target: Element) -> list[Element]:
    """The target's mark for each segment of the source. If any is lacking, the target takes the source's frame."""
    marks = dict(marked_segments(target))
    wanted = [mid for mid, _ in marked_segments(source)]
    if not marks.keys() >= set(wanted):
        frame = deepcopy(source)
        for mid, mark in marked_segments(frame):
            if mid in marks:
                _take_content(mark, marks[mid])
            elif has_text(inline_text(mark)):
                _take_content(mark, etree.Element("empty"))
        _take_content(target, frame)
        marks = dict(marked_segments(target))
    return [marks[mid] for mid in wanted]


def _take_content(element: Element, other: Element) -> None:
    element.text, element[:] = other.text, list(other)


def _filled(source: Element, text: str) -> Element:
    """An element that holds the text, with a copy of the source's native code in place of each tag."""
    natives: dict[str, list[Element]] = defaultdict(list)
    inline_text(source, natives)
    opened = [etree.Element("content")]
    for piece in with_codes(text):
        if piece == "</g>" and len(opened) > 1:
            opened.pop()
        elif CODE.fullmatch(piece) and natives[piece]:
            code = deepcopy(natives[piece].pop(0))
            code.tail = None
            opened[-1].append(code)
            if piece.startswith("<g"):
                code.text, code[:] = None, []
                opened.append(code)
        else:
            for part in re.split(f"({NOT_XML.pattern})", piece):
                if NOT_XML.fullmatch(part):
                    etree.SubElement(
                        opened[-1], etree.QName(etree.QName(source).namespace, "cp"), hex=f"{ord(part):04X}"
                    )
                elif len(opened[-1]):
                    opened[-1][-1].tail = (opened[-1][-1].tail or "") + part
                else:
                    opened[-1].text = (opened[-1].text or "") + part
    return opened[0]
