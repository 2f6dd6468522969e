"""SubRip subtitles: one segment for each cue, with its line breaks and tags."""

from collections.abc import Iterator

import srt

from evalkit.readers.documents.segment import Document, Segment
from evalkit.readers.text import decode


def read(document: Document) -> Iterator[Segment]:
    text = decode(document.data)[0].replace("\r\n", "\n").replace("\r", "\n")
    try:
        for number, cue in enumerate(srt.parse(text), 1):
            times = {"start": srt.timedelta_to_srt_timestamp(cue.start), "end": srt.timedelta_to_srt_timestamp(cue.end)}
            yield Segment(str(number if cue.index is None else cue.index), cue.content.strip(), extra=times)
    except srt.SRTParseError as error:
        raise document.unreadable("SRT", f"{error.unmatched_content[:80]!r} is not a cue") from None
    except (srt.TimestampParseError, OverflowError, ValueError) as error:
        raise document.unreadable("SRT", error) from None
