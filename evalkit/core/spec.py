"""What users specify, such as graders, workflows and options: their JSON forms, and the checks on them."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Self

import orjson

from evalkit.core.errors import InputError, UnknownOption

Form = dict[str, Any]

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def to_json(value: Any) -> str:
    try:
        return orjson.dumps(value, option=_OPTIONS).decode()
    except TypeError as error:
        raise InputError(f"{value!r:.80} cannot be stored as JSON ({error}). Use plain text and numbers.") from None


def from_json(text: str | None) -> Any:
    return None if text is None else orjson.loads(text)


def digest(value: Any) -> bytes:
    """Equal for equal JSON values, whatever the order of their keys."""
    return hashlib.sha256(orjson.dumps(value, option=_OPTIONS | orjson.OPT_SORT_KEYS)).digest()[:16]


def storable(text: str) -> str:
    """The text with any lone surrogate replaced, since UTF-8 cannot hold one."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def storable_json(value: Any) -> Any:
    """A value from `json.loads`, with every text in it made `storable`."""
    try:
        orjson.dumps(value)
    except TypeError:
        return json.loads(storable(json.dumps(value, ensure_ascii=False)))
    return value


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def to_form(definition: Any) -> Form:
    """A dataclass's fields, less the unset ones."""
    values = {field.name: getattr(definition, field.name) for field in dataclasses.fields(definition) if field.init}
    return {name: value for name, value in values.items() if value is not None}


def from_form[T](kind: type[T], form: object, what: str) -> T:
    """A dataclass from its fields, refusing unknown and missing ones by name."""
    if not isinstance(form, Mapping):
        raise InputError(f"{what} must be a JSON object, not {form!r:.80}.")
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}  # type: ignore[arg-type]
    if unknown := [name for name in form if name not in fields]:
        raise InputError(f"{what} has no field {unknown[0]!r}. Its fields are: {', '.join(fields)}.")
    for name, field in fields.items():
        if name not in form and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{what} needs the field {name!r}.")
    return kind(**form)


def check_options(taker: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise UnknownOption(f"There is no option {name!r}.{hint} {taker} takes: {', '.join(known) or 'none'}.")


def takes_known_options[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Makes a misspelt keyword evalkit's own error, which names the nearest option.

    Every public call passes through here, so it is also where an interrupted run sheds evalkit's frames.
    """
    code = inspect.unwrap(function).__code__  # its signature would load every lazy import that an annotation names
    if code.co_flags & inspect.CO_VARKEYWORDS:
        return function
    known = [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name != "self"]
    taker = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*arguments: P.args, **options: P.kwargs) -> R:
        check_options(taker, options, known)
        try:
            return function(*arguments, **options)
        except KeyboardInterrupt as interrupt:
            if interrupt.args:  # it says what was kept; a bare one keeps the frames that show where it struck
                interrupt.__traceback__ = None
            raise

    return checked


class TakesKnownOptions:
    """A base that puts `takes_known_options` on the `__init__` of each of its subclasses."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # At first use, since a dataclass has no __init__ yet when __init_subclass__ runs.
        if inspect.isfunction(cls.__init__) and not hasattr(cls.__init__, "__wrapped__"):
            cls.__init__ = takes_known_options(cls.__init__)  # type: ignore[method-assign]
        return super().__new__(cls)


def check_text(name: str, value: object, *, optional: bool = False) -> None:
    if not (value is None and optional) and not (isinstance(value, str) and value.strip()):
        raise InputError(f"{name} must be text that is not empty, not {value!r:.80}.")


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, whole: bool = False, optional: bool = False
) -> None:
    """Refuses all but finite numbers from `low` to `high`."""
    if value is None and optional:
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        span = f"from {low:g} up" if high == math.inf else f"from {low:g} to {high:,g}"
        raise InputError(f"{name} must be a {'whole ' if whole else ''}number {span}, not {value!r}.")
