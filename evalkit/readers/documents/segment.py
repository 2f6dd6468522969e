"""What every format's reader takes and gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalkit.core.errors import InputError

CODE = re.compile(r'<(?:g|x|bx|ex) id="[^"<>]*"/?>|</g>')


@dataclass(frozen=True)
class Document:
    """A file's content, with the languages that the user asked for."""

    name: str
    data: bytes
    source_lang: str | None
    target_lang: str | None

    def unreadable(self, kind: str, fault: object) -> InputError:
        return InputError(f"{self.name} cannot be read as {kind}: {str(fault)[:300]}. Mend it, or export it again.")


@dataclass(slots=True)
class Segment:
    id: str
    source: str
    target: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    document: str | None = None
    context: str = ""
    origin: str | None = None
    extra: dict[str, str | None] = field(default_factory=dict)


def has_text(text: str) -> bool:
    """Whether there is anything besides inline codes and white space."""
    return bool(CODE.sub("", text).strip())


def as_context(notes: Iterable[str | None]) -> str:
    return "\n".join(note.strip() for note in notes if note and note.strip())


def base_language(tag: str) -> str:
    """`pt` for `pt-BR`, `PT_br` or `pt@latin`."""
    return re.split(r"[-_@]", tag.lower())[0]


def differ(first: str | None, second: str | None) -> bool:
    """Whether two tags surely name different languages. A name, such as German, cannot be compared with a code."""
    one, other = base_language(first or ""), base_language(second or "")
    return len(one) == len(other) == 2 and one != other
