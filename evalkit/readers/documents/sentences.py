"""Splits prose into sentences."""

from itertools import accumulate, pairwise

from evalkit.readers.documents.segment import CODE, base_language, has_text


def split(text: str, lang: str | None) -> list[str]:
    """The sentences of `text`, by the rules of `lang` (English without one). A `<g>` pair is never cut in two."""
    import sentencex

    # A code beside a full stop would hide the boundary, so the rules see the text without them.
    pieces = sentencex.segment(base_language(lang or "en"), CODE.sub("", text))
    codes = list(CODE.finditer(text))[::-1]
    cuts, shift, open_pairs = [0], 0, 0
    for boundary in accumulate(map(len, pieces[:-1])):
        while codes and codes[-1].start() < boundary + shift + codes[-1][0].startswith(("</g", "<ex")):
            code = codes.pop()[0]
            shift += len(code)
            open_pairs += code.startswith("<g") - (code == "</g>")
        if open_pairs <= 0 and has_text(text[cuts[-1] : boundary + shift]):
            cuts.append(boundary + shift)
    if len(cuts) > 1 and not has_text(text[cuts[-1] :]):
        cuts.pop()
    return [sentence for start, end in pairwise([*cuts, len(text)]) if (sentence := text[start:end].strip())]
