"""From a function to all that it can reach in the user's own code, with a digest under each name on the way."""

import importlib
import importlib.util
import inspect
import os
import re
import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any

import numpy as np
lazy import pandas as pd

from evalkit.core.marks.source import hashed, is_installed, read
from evalkit.core.marks.values import Allowance, attributes, is_credential, is_own, public_name, settings
from evalkit.core.marks.writes import Place

_THIS_PROCESS = secrets.token_hex()
_FILE_NAME = re.compile(r"[^\n\0]{1,250}\.[A-Za-z]\w{0,7}")
_CONTAINERS = (list, tuple, deque, set, frozenset, dict, frozendict)
_CALLED_UNNAMED = ("__call__", "__getitem__", "__enter__", "__exit__", "forward", "grade", "assess")
_REQUEST_SETTINGS = ("model", "system", "temperature", "top_p", "max_tokens")
_PLACEHOLDER = re.compile(r"\{([^{}\n!:]{1,80})[!:}]")
_MANY = 200
_DEEPEST = 100
_ABSENT = object()

type _Slots = set[tuple[int, object]]
"""Places in live objects, each as the id of what holds it and its key."""


@dataclass(frozen=True)
class Part:
    """A variable, argument or attribute."""

    name: str
    digest: str
    holder: int | None
    """The id of the object that the function could change this in, with no assignment that shows in its code."""


@dataclass(frozen=True)
class _Scope:
    """A function, with its closure and the arguments that are bound to it."""

    function: FunctionType
    variables: dict[str, Any]


def walk(function: object, name: str) -> Walk:
    """Goes twice: first lightly, to learn what the code writes to, which the second pass then leaves out."""
    survey = Walk(function, name, set(), set(), whole=False)
    return Walk(function, name, *survey.written(), whole=True)


class Walk:
    def __init__(self, function: object, name: str, state: _Slots, touched: _Slots, *, whole: bool) -> None:
        self.parts: list[Part] = []
        self.file_names: set[str] = set()
        self.words: set[str] = set()
        """What could be the name of a column that it reads."""
        self._start, self._state, self._touched = (function, name), state, touched
        self._allowance = Allowance(whole=whole)
        self._scopes: list[_Scope] = []
        self._instances: list[object] = []
        self._seen: dict[int, tuple[object, str]] = {}
        self._visits = Counter[str]()
        self._depth = self._library_depth = 0
        self._reads_state = False
        self.add(name, function)

    def untouched(self) -> list[Part]:
        """The parts without anything that the function may change, so that a change in them is someone else's."""
        if self._touched <= self._state and not self._reads_state:
            return self.parts
        return Walk(*self._start, self._state | self._touched, set(), whole=True).parts

    def add(self, name: str, value: object, holder: object = None) -> None:
        if is_credential(name.rpartition(".")[2].lstrip("$"), value):
            return
        if isinstance(value, str):
            self._note_words(value)
        if holder is None and not isinstance(value, str | bytes | Number | FunctionType | None):
            holder = value
        self.parts.append(Part(name, self._digest(value, name), None if holder is None else id(holder)))

    def _note_words(self, text: str) -> None:
        self.words.update([text], _PLACEHOLDER.findall(text))

    def _digest(self, value: Any, name: str) -> str:
        if isinstance(value, str | PurePath) and _FILE_NAME.fullmatch(str(value)):
            self.file_names.add(str(value))
        if isinstance(value, Enum):
            return hashed([value.name, self._digest(value.value, name)])
        if isinstance(value, str | bytes | Number | PurePath | None):
            return hashed(_literal(value))
        if (id(value), ...) in self._state:
            kept = _settings_among(value) if self._touched else None
            self._reads_state |= bool(kept)
            return self._digest(kept, name) if kept else "state"
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if not isinstance(value, tuple | frozenset):  # whether equal ones are one object is up to the compiler
            self._visits[name] += 1
            self._seen[id(value)] = value, hashed([name, self._visits[name]])
        self._depth += 1
        try:
            if self._depth < _DEEPEST:
                with suppress(Exception):
                    return hashed(self._content(value, name))
            return hashed([_THIS_PROCESS, id(value)])  # what cannot be read matches only itself
        finally:
            self._depth -= 1

    def _content(self, value: Any, name: str) -> object:
        kind = type(value)
        if kind is LazyImportType:
            return self._digest(value.resolve(), name)
        if isinstance(value, FunctionType):
            return self._function(value, name)
        if isinstance(value, MethodType | BuiltinFunctionType):
            code = self._digest(value.__func__, name) if isinstance(value, MethodType) else public_name(value)
            return [code, self._digest(value.__self__, name)]
        if isinstance(value, partial):
            return self._partial(value, name)
        if isinstance(value, property):
            return self._digest(value.fget, name)
        if isinstance(value, staticmethod | classmethod | cached_property):
            return self._digest(value.func if isinstance(value, cached_property) else value.__func__, name)
        if isinstance(value, ModuleType):
            if is_own(value):
                self._members(value.__name__, vars(value), vars(value))
            return value.__name__
        if isinstance(value, type):
            return self._class(value)
        if is_own(kind):
            self._instances.append(value)
            stored = attributes(value)
            computed = [key for key in stored if isinstance(getattr(kind, key, None), cached_property)]
            self._members(name, {key: each for key, each in stored.items() if key not in computed}, value)
            return [self._digest(kind, name), self._items(value, name) if isinstance(value, _CONTAINERS) else None]
        if isinstance(value, _CONTAINERS) or kind.__name__ in ("mappingproxy", "ChainMap"):
            return [kind.__name__, self._items(value, name)]
        return self._foreign(value, name)

    def _function(self, function: FunctionType, name: str) -> object:
        code, variables = function.__code__, _variables(function)
        if is_installed(code.co_filename):  # it may wrap the user's, or hold the settings that it was made with
            held = [each for each in variables.values() if callable(each) or isinstance(each, str | Number)]
            return [public_name(function), self._items(held, name) if "<locals>" in code.co_qualname else None]
        reading, scope = read(code), function.__globals__
        self._scopes.append(_Scope(function, variables))
        self.file_names.update(filter(_FILE_NAME.fullmatch, reading.texts))
        self.words |= reading.columns
        for text in reading.texts:
            self._note_words(text)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for variable, value in sorted(variables.items()):
            if (id(cells.get(variable)), variable) not in self._state:
                self.add(variable, value)
        for variable, attribute in reading.reads:
            self._global(scope, variable, attribute)
        for module, level, names in reading.imports:
            self._import("." * level + module, scope.get("__package__"), names)
        if not reading.names.isdisjoint({"environ", "getenv"}):
            for variable in filter(os.environ.__contains__, filter(str.isidentifier, reading.texts)):
                self.add(f"${variable}", os.environ[variable])
        self._members(function.__name__, vars(function), function)
        return reading.digest

    def _global(self, scope: dict[str, Any], variable: str, attribute: str = "", prefix: str = "") -> None:
        value = scope.get(variable, _ABSENT)
        if value is _ABSENT or (id(scope), variable) in self._state:
            return
        if type(value) is LazyImportType:
            with suppress(ImportError):
                value = value.resolve()
        if isinstance(value, ModuleType) and attribute in vars(value) and is_own(value):
            self._global(vars(value), attribute, prefix=f"{variable}.")
        else:
            self.add(prefix + variable, value, scope if (id(scope), variable) in self._touched else None)

    def _import(self, name: str, package: str | None, names: Sequence[str]) -> None:
        """An import inside a function. The user's own module is loaded now, as the first call would load it."""
        with suppress(ImportError, ValueError):
            name = importlib.util.resolve_name(name, package)
            top = importlib.util.find_spec(name.partition(".")[0])
            file = top and (top.origin if top.has_location else next(iter(top.submodule_search_locations or ()), None))
            if file and not is_installed(file):
                module = importlib.__import__(name, fromlist=names or ["__name__"])
                for variable in names:
                    self._global(vars(module), variable, prefix=f"{name}.")
                if not names:
                    self.add(name, module)

    def _partial(self, value: partial[Any], name: str) -> object:
        code = getattr(value.func, "__code__", None)
        positions = [*(code.co_varnames[: code.co_argcount] if code else ()), *map(str, range(len(value.args)))]
        bound = dict(zip(positions, value.args, strict=False)) | value.keywords
        if isinstance(value.func, FunctionType) and not is_installed(value.func.__code__.co_filename):
            self._scopes.append(_Scope(value.func, bound))
        for parameter, argument in sorted(bound.items()):
            self.add(parameter, argument)
        return [self._digest(value.func, name), sorted(bound)]

    def _class(self, kind: type) -> object:
        if not is_own(kind):
            return public_name(kind)
        members = {key: each for key, each in vars(kind).items() if not _is_generated(key, each)}
        for field in vars(kind).get("__dataclass_fields__", {}).values():
            if (default := field.default_factory if field.default is MISSING else field.default) is not MISSING:
                members.setdefault(f"{field.name}'s default", default)
        if issubclass(kind, Enum):
            members |= kind.__members__
        self._members(kind.__name__, members, kind, dunders=True)
        return [kind.__name__, [self._digest(base, base.__name__) for base in kind.__bases__], _declared(kind)]

    def _members(self, name: str, members: Mapping[str, Any], holder: object, *, dunders: bool = False) -> None:
        for key, value in sorted(members.copy().items()):  # type: ignore[attr-defined]
            if (id(holder), key) not in self._state and (dunders or not key.startswith("__")):
                is_code = isinstance(holder, dict) or isinstance(value, FunctionType)
                self.add(f"{name}.{key}", value, None if is_code else holder)

    def _items(self, value: Any, name: str) -> object:
        is_mapping = isinstance(value, Mapping)
        items = list(value.items() if is_mapping else value)
        if isinstance(value, set | frozenset):
            items.sort(key=repr)
        if len(items) > _MANY:
            size, items = len(items), items[self._allowance.rows(len(items))]
            quick = self._allowance.plain(items)
            return [size, quick or [self._digest(each, name) for each in self._allowance.objects(items)]]
        pairs: Iterable[tuple[Any, Any]] = items if is_mapping else enumerate(items)
        return [
            [self._digest(key, name) if is_mapping else key, self._digest(each, name)]
            for key, each in self._allowance.objects(list(pairs))
            if (id(value), key) not in self._state and not is_credential(key, each)
        ]

    def _foreign(self, value: Any, name: str) -> object:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return [value.shape, self._items(value.ravel().tolist(), name)]
        if isinstance(value, np.ndarray) or (package == "torch" and hasattr(kind, "detach")):
            return [tuple(value.shape), str(value.dtype), self._allowance.array(value)]
        if package == "pandas" and isinstance(value, pd.DataFrame):
            columns = [self._column(column, name) for _, column in value.items()]
            return [self._column(value.columns, name), self._column(value.index, name), columns]
        if package == "pandas" and isinstance(value, pd.Series):
            return [self._column(value.index, name), self._column(value, name)]
        if "__wrapped__" in getattr(value, "__dict__", ()):
            return self._digest(value.__wrapped__, name)
        if self._library_depth > 5:
            return public_name(kind)
        self._library_depth += 1
        try:
            kept = {key: each for key, each in settings(value).items() if (id(value), key) not in self._state}
            return [public_name(kind), self._items(dict(sorted(kept.items())), name)]
        finally:
            self._library_depth -= 1

    def _column(self, column: pd.Series[Any] | pd.Index[Any], name: str) -> object:
        if isinstance(column.dtype, np.dtype) and not column.dtype.hasobject:
            return self._allowance.array(column.to_numpy())
        items = column.array[self._allowance.rows(len(column))].tolist()
        return [len(column), self._allowance.plain(items) or self._items(items, name)]

    def written(self) -> tuple[_Slots, _Slots]:
        """Where the code keeps its state, and all that it touches."""
        state: _Slots = set()
        touched: _Slots = set()
        called, by_name = self._called(), defaultdict[object, list[FunctionType]](list)
        for function in {scope.function.__code__: scope.function for scope in called}.values():
            by_name[function.__name__].append(function)
        for scope in called:
            code = scope.function.__code__
            state |= self._slots(scope, read(code).writes.state, tables=False)
            touched |= self._slots(scope, _through_helpers(code, by_name), tables=True)
        return state, touched

    def _slots(self, scope: _Scope, places: Iterable[Place], *, tables: bool) -> _Slots:
        function, found = scope.function, set()
        code, owners = function.__code__, self._owners(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for variable, *path in set(places):
            name = str(variable)
            if not path:
                if name not in code.co_varnames:
                    found.add((id(cells.get(name, function.__globals__)), variable))
                continue
            roots = [scope.variables.get(name, _ABSENT)]
            if name in code.co_varnames[:1]:
                roots += owners
            elif name not in (*code.co_varnames, *cells):
                roots.append(function.__globals__.get(name, _ABSENT))
            found |= set(filter(None, (_slot(root, tuple(path), tables=tables) for root in roots)))
        return found

    def _called(self) -> list[_Scope]:
        """Leaves out methods that nothing names, such as one with which the user changes a setting."""
        called: list[_Scope] = []
        waiting, names = self._scopes, set(_CALLED_UNNAMED)
        names |= {scope.function.__name__ for scope in self._scopes[:1]}
        while ready := [s for s in waiting if s.function.__name__ in names or not _is_method(s.function)]:
            called += ready
            taken = set(map(id, ready))
            waiting = [scope for scope in waiting if id(scope) not in taken]
            names.update(*(read(scope.function.__code__).names - {"__init__"} for scope in ready))
        return called

    def _owners(self, method: FunctionType) -> list[object]:
        if not _is_method(method):
            return []
        owner = method.__qualname__.rpartition(".")[0]
        return [each for each in self._instances if any(kind.__qualname__ == owner for kind in type(each).__mro__)]


def _through_helpers(code: CodeType, codes: Mapping[object, list[FunctionType]], depth: int = 3) -> list[Place]:
    """What a function touches, with what the user's helpers do to the arguments that it hands them."""
    writes = read(code).writes
    places = list(writes.touched)
    for handed in writes.handed if depth else ():
        for helper in codes.get(handed.callee, ()) if handed.place[0] else ():
            names = dict(enumerate(helper.__code__.co_varnames[_is_method(helper) :]))
            parameter = names.get(handed.parameter) if isinstance(handed.parameter, int) else handed.parameter
            theirs = _through_helpers(helper.__code__, codes, depth - 1)
            places += [(*handed.place, *path) for root, *path in theirs if root == parameter and path]
    return places


def _settings_among(state: object) -> list[object]:
    """A conversation that grows still opens with its system prompt, and a request that is filled in has its model."""
    if isinstance(state, dict):
        return [(key, state[key]) for key in _REQUEST_SETTINGS if isinstance(state.get(key), str | Number)]
    first = state[0] if isinstance(state, list) and state else None
    return [first.get("content")] if isinstance(first, dict) and first.get("role") in ("system", "developer") else []


def _variables(function: FunctionType) -> dict[str, Any]:
    """Its closure and its defaults."""
    code = function.__code__
    parameters = reversed(code.co_varnames[: code.co_argcount])
    found = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


def _is_method(function: FunctionType) -> bool:
    return not ("<locals>." + function.__qualname__).rpartition(".")[0].endswith("<locals>")


def _is_generated(name: str, member: object) -> bool:
    """What Python, a dataclass or a library adds to a class differs between their versions."""
    if name.startswith("__"):
        code = getattr(member, "__code__", None)
        return (
            code is None or is_installed(code.co_filename) or "annotate" in name or "__create_fn__" in code.co_qualname
        )
    is_sunder = name.startswith("_") and name.endswith("_")
    return is_sunder or name in ("_abc_impl", "_is_protocol") or inspect.ismemberdescriptor(member)


def _declared(kind: type) -> list[str]:
    """A schema's fields and their descriptions, which may be sent to a model."""
    fields = vars(kind).get("__pydantic_fields__")
    return [re.sub(r" at 0x\w+", "", repr(fields)), kind.__doc__ or ""] if fields else []


def _slot(holder: Any, path: Place, *, tables: bool) -> tuple[int, object] | None:
    """With `tables`, a write to part of a table or an array stands for all of it."""
    key, *rest = path
    if holder is _ABSENT:
        return None
    if tables and type(holder).__module__.partition(".")[0] in ("pandas", "numpy"):
        return id(holder), ...
    if key is ...:  # the user's own object with a method named `add` is no container: its code says what it writes
        is_container = isinstance(holder, (*_CONTAINERS, Mapping))
        return (id(holder), key) if is_container else None
    if isinstance(holder, ModuleType):
        holder = vars(holder)
    if isinstance(holder, list) and isinstance(key, int) and key < 0:
        key += len(holder)
    if not rest:
        return id(holder), key
    if isinstance(holder, dict):
        return _slot(holder[key], tuple(rest), tables=tables) if key in holder else (id(holder), key)
    if isinstance(holder, list | tuple) and isinstance(key, int):
        return _slot(holder[key], tuple(rest), tables=tables) if key < len(holder) else None
    return _slot(inspect.getattr_static(holder, str(key), _ABSENT), tuple(rest), tables=tables)


def _literal(value: object) -> object:
    if type(value) is int:  # a long one has no decimal form
        return hex(value)
    return str(value) if isinstance(value, PurePath) else [value]
