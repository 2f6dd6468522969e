"""TMX translation memories: one pair of languages, out of however many the file holds."""

import warnings
from collections import Counter
from collections.abc import Iterator

from evalkit.core.errors import not_found
from evalkit.readers.documents.markup import XML_LANG, Element, child, children, inline_text, parse
from evalkit.readers.documents.segment import Document, Segment, as_context, base_language


def read(document: Document) -> Iterator[Segment]:
    root = parse(document, "TMX", ("tmx",))
    units = [(unit, {_language(tuv): tuv for tuv in reversed(children(unit, "tuv"))}) for unit in root.iter("{*}tu")]
    counts = Counter(language for _, variants in units for language in reversed(variants) if language)
    if not counts:
        return
    source_lang, target_lang = _pair(document, root, [language for language, _ in counts.most_common()])
    for number, (unit, variants) in enumerate(units, 1):
        source = variants.get(source_lang)
        target = variants.get(target_lang) if target_lang else None
        if source is not None:
            yield Segment(
                unit.get("tuid") or str(number),
                inline_text(child(source, "seg")),
                None if target is None else inline_text(child(target, "seg")),
                source_lang,
                target_lang,
                context=as_context(inline_text(note) for note in [*children(unit, "note"), *children(source, "note")]),
                origin="mt" if _by_machine(unit) or (target is not None and _by_machine(target)) else "tm",
            )


def _language(variant: Element) -> str:
    return _normal(variant.get(XML_LANG) or variant.get("lang") or "")


def _normal(tag: str) -> str:
    return tag.lower().replace("_", "-")


def _pair(document: Document, root: Element, languages: list[str]) -> tuple[str, str | None]:
    """The languages asked for, or else the header's source and the commonest other language."""
    header = child(root, "header")
    declared = _matching(header.get("srclang", "") if header is not None else "", languages)
    targets = _asked(document, document.target_lang, languages) if len(languages) > 1 else []
    sources = _asked(document, document.source_lang, languages)
    source = (sources or [each for each in declared + languages if each not in targets] or languages)[0]
    others = [each for each in targets or languages if each != source]
    if len(others) > 1:
        warnings.warn(
            f"{document.name} has translations into {', '.join(others)}. Reading {others[0]}; "
            "pass target_lang= for another.",
            stacklevel=2,
        )
    return source, others[0] if others else None


def _asked(document: Document, wanted: str | None, languages: list[str]) -> list[str]:
    found = _matching(wanted or "", languages)
    if wanted and not found:
        raise not_found(f"language in {document.name} called", wanted, languages)
    return found


def _matching(wanted: str, languages: list[str]) -> list[str]:
    """That language or, failing it, its regional variants (for `fr`) or its base (for `fr-CA`)."""
    tag = _normal(wanted)
    if tag in languages:
        return [tag]
    return [each for each in languages if each.startswith(f"{tag}-") or each == base_language(tag)]


def _by_machine(element: Element) -> bool:
    """Tools say so with the author `MT!` or with an origin property."""
    origins = [prop.text or "" for prop in children(element, "prop") if "origin" in prop.get("type", "").lower()]
    return element.get("creationid") == "MT!" or any(origin.strip().lower() in ("mt", "nmt") for origin in origins)
