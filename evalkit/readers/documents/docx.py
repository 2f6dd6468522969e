"""Word documents, as they read with every tracked change accepted."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from itertools import count, groupby

from evalkit.core.errors import InputError
from evalkit.readers.documents.markup import Element, child, local_name, parse
from evalkit.readers.documents.segment import Document, Segment, has_text

MAX_XML_BYTES = 200_000_000
MAX_EXPANSION = 200

_PARTS = ("document", "footnotes", "endnotes", "header", "footer")
_PART_NAME = re.compile(rf"word/(({'|'.join(_PARTS)})\d*)\.xml")
_UNSEEN = {"del", "moveFrom", "Fallback", "rt"}  # a Fallback repeats a text box for older readers
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "\u2011", "softHyphen": "\u00ad"}
_OBJECTS = {"footnoteReference", "endnoteReference", "drawing", "pict", "object", "sym", "AlternateContent", "oMath"}
_EMPHASIS = {"b", "i", "u", "strike", "vertAlign"}
_OFF = {"0", "false", "off", "none", "baseline"}

_Piece = tuple[frozenset[str], str | None]
"""A formatting, and a text or (None) an object such as a picture."""


def read(document: Document) -> Iterator[Segment]:
    for part, data in _parts(document):
        root = parse(replace(document, data=data), "DOCX")
        texts = filter(has_text, map(_text, _paragraphs(root)))
        for number, text in enumerate(texts, 1):
            yield Segment(f"p{number}" if part.startswith("document") else f"{part}/p{number}", text)


def _parts(document: Document) -> list[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(BytesIO(document.data)) as archive:
            names = [match for name in set(archive.namelist()) if (match := _PART_NAME.fullmatch(name))]
            names.sort(key=lambda match: (_PARTS.index(match[2]), match[1]))
            members = {match[1]: archive.getinfo(match[0]) for match in names}
            _refuse_bomb(document, list(members.values()))
            # Reading a stated size keeps a member that lies about its size from being unpacked in full.
            return [(part, archive.open(member).read(member.file_size)) for part, member in members.items()]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise document.unreadable("DOCX", f"{error} (is it an older .doc, or locked by a password?)") from None


def _refuse_bomb(document: Document, members: list[zipfile.ZipInfo]) -> None:
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise document.unreadable("DOCX", "it is compressed in a way that Word never uses")
    size = sum(member.file_size for member in members)
    limit = min(MAX_XML_BYTES, max(10_000_000, MAX_EXPANSION * len(document.data)))
    if size > limit:
        raise InputError(
            f"{document.name} would unpack to {size:,} bytes, over the limit of {limit:,} for a file of its size, "
            "as a zip bomb does. If it is a real document, split it."
        )


def _paragraphs(element: Element) -> Iterator[Element]:
    for inside in element:
        name = local_name(inside)
        if name == "p":
            yield inside
        if name not in _UNSEEN and len(inside):
            yield from _paragraphs(inside)


def _text(paragraph: Element) -> str:
    """Formatting that covers only a part of the paragraph becomes `<g>`, and each object `<x/>`."""
    pieces = list(_pieces(paragraph, frozenset()))
    formats = [marks for marks, text in pieces if text and text.strip()]
    shared = frozenset.intersection(*formats) if formats else frozenset()
    ids = count(1)
    rendered = []
    for marks, run in groupby(pieces, key=lambda piece: piece[0] - shared):
        texts = [text for _, text in run]
        opening = f'<g id="{next(ids)}">' if marks and any(text and text.strip() for text in texts) else ""
        rendered += [opening, *(text or f'<x id="{next(ids)}"/>' for text in texts), "</g>" if opening else ""]
    return "".join(rendered).strip()


def _pieces(element: Element, marks: frozenset[str]) -> Iterator[_Piece]:
    for inside in element:
        name = local_name(inside)
        if name in _OBJECTS:
            yield marks, None
        elif name in _CHARACTERS:
            yield marks, _CHARACTERS[name]
        elif name == "t" and inside.text:
            yield marks, inside.text
        elif name not in _UNSEEN and name != "p" and not name.endswith("Pr"):
            yield from _pieces(inside, marks | _formatting(inside))


def _formatting(element: Element) -> set[str]:
    if local_name(element) == "hyperlink":
        return {f"link {element.values()}"}
    properties = child(element, "rPr")
    settings = () if properties is None else properties
    return {local_name(each) for each in settings if local_name(each) in _EMPHASIS and _OFF.isdisjoint(each.values())}
