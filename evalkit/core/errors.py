"""The errors that users see. Each message names the value, the fault and the next step."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MOST_LISTED = 50


class EvalkitError(Exception):
    """The base of every error that evalkit raises on purpose."""


class InputError(EvalkitError, ValueError):
    """A file, case, option or definition cannot be used as given. It is also a `ValueError`."""


class UnknownOption(InputError, TypeError):
    """An option is misspelt. It is a TypeError too, as Python's own complaint would be."""


class NotFound(EvalkitError, LookupError):
    """Nothing has that name or id. It is also a `LookupError`."""


class RunRefused(EvalkitError):
    """A run did not start, and nothing was sent."""


class PromotionRefused(EvalkitError):
    """The evidence does not support a promotion."""


class ReadOnlyLab(EvalkitError):
    """The lab may be read but not changed."""


def not_found(kind: str, wanted: object, known: Iterable[object]) -> NotFound:
    """The error for an unknown name, with the nearest known ones."""
    names = [str(name) for name in known]
    nearest = names if len(names) <= 12 else get_close_matches(str(wanted), names, n=5, cutoff=0)
    choices = f"Choose from: {', '.join(map(repr, nearest))}." if names else "There are none yet."
    return NotFound(f"There is no {kind} {wanted!r}. {choices}")


def refusal(heading: str, faults: Sequence[str]) -> InputError:
    """One error for many faults, so that they can be mended in one go."""
    lines = [f"- {fault}" for fault in faults[:MOST_LISTED]]
    if len(faults) > MOST_LISTED:
        lines.append(f"- and {len(faults) - MOST_LISTED:,} more")
    return InputError("\n".join([heading, *lines]))


def missing_extra(need: str, extra: str, packages: str) -> EvalkitError:
    return EvalkitError(f"{need} needs the {extra!r} extra. Run: pip install {packages}")
