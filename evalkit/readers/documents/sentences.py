"""Splits prose into sentences."""

from evalkit.readers.documents.segment import base_language, has_text


def split(text: str, lang: str | None) -> list[str]:
    """The sentences of `text`, by the rules of `lang` (English without one). A `<g>` pair is never cut in two."""
    import sentencex

    sentences: list[list[str]] = []
    open_pairs = 0
    for piece in sentencex.segment(base_language(lang or "en"), text):
        if sentences and (open_pairs > 0 or not has_text(piece)):
            sentences[-1].append(piece)
        else:
            sentences.append([piece])
        open_pairs += piece.count('<g id="') - piece.count("</g>")
    return [sentence for pieces in sentences if (sentence := "".join(pieces).strip())]
