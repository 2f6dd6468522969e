"""One case of a dataset."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from evalkit.core.image import images_in
from evalkit.core.message import Message, all_images, transcript, with_images

ANSWER_KEY = ("expected", "expected_calls", "grader", "rules")
"""The columns that would tell a candidate how it is graded."""


def _column(name: str, default: Any = None) -> Any:
    return property(lambda case: case._columns.get(name, default))


class Case:
    """A case's columns, as attributes (`case.input`) or by key (`case["unit price"]`). An empty cell is None.

    Args:
        columns: The values by column, such as `case_id`, `input`, `expected`, `grader`, `rules` and `weight`.
        **more: Further columns, as keywords.

    Example:
        case = ek.Case(input="What is 6 x 7?", expected="42")
        ek.Numeric().grade(case, "It is 42.").passed
    """

    __slots__ = ("_columns",)

    case_id: str = _column("case_id")
    input: str | list[Message] = _column("input")
    expected: Any = _column("expected")
    grader: dict[str, Any] | None = _column("grader")
    rules: list[dict[str, Any]] | None = _column("rules")
    weight: float = _column("weight", 1.0)

    def __init__(self, columns: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self._columns = {**columns, **more} if columns else more

    @classmethod
    def of(cls, columns: dict[str, Any]) -> Case:
        """A case that takes over the dict, without a copy."""
        case = cls.__new__(cls)
        case._columns = columns
        return case

    def __getattr__(self, name: str) -> Any:
        if name != "_columns":  # unset while a pickle loads
            if name in self._columns:
                return self._columns[name]
            raise AttributeError(f"The case has no column {name!r}. It has: {', '.join(self._columns)}.")
        raise AttributeError(name)

    def __getitem__(self, name: str) -> Any:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __repr__(self) -> str:
        return f"Case({self._columns!r})"

    def keys(self) -> list[str]:
        """The names of its columns."""
        return list(self._columns)

    def get(self, name: str, default: Any = None) -> Any:
        """The column's value, or `default` if the column is absent or the cell is empty."""
        value = self._columns.get(name)
        return default if value is None else value

    @property
    def input_text(self) -> str:
        """The input as one text; chat messages become a transcript."""
        if isinstance(self.input, str):
            return self.input
        return transcript(self.input)

    @property
    def input_messages(self) -> list[Message]:
        """The input as a new list of chat messages. The case's `images` go with the user's last one."""
        messages = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else list(self.input or [])
        return with_images(messages, images_in(self._columns))

    @property
    def input_images(self) -> list[Any]:
        """Its `images`, and any in its input's messages. Each has `content`, `url` and `open()`."""
        return all_images(self.input_messages) if isinstance(self.input, list) else images_in(self._columns)

    @property
    def references(self) -> list[Any]:
        """`expected` as a list, which is empty when the case has none."""
        expected = self.expected
        if expected is None:
            return []
        return expected if isinstance(expected, list) else [expected]

    def isolated(self) -> Case:
        """The case for a user's function, whose changes to a list or dict must not reach the next one."""
        nested = any(isinstance(value, list | dict) for value in self._columns.values())
        return Case.of(copy.deepcopy(self._columns)) if nested else self

    @property
    def reference_text(self) -> str | None:
        """The references, one a line, or None if there are none."""
        return "\n".join(map(str, self.references)) or None

    def blind(self) -> Case:
        """The case as a candidate may see it."""
        return Case.of({name: value for name, value in self._columns.items() if name not in ANSWER_KEY})


class _WatchedRules(list[Any]):
    were_read = False

    def __iter__(self) -> Iterator[Any]:
        self.were_read = True
        return super().__iter__()

    def __getitem__(self, at: Any) -> Any:
        self.were_read = True
        return super().__getitem__(at)

    def __str__(self) -> str:
        return str(list(self))


class _WatchedColumns(dict[str, Any]):
    """`dict(case)` and `**case` fetch every column by key, so rules fetched that way count only once they are used."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self.rules = _WatchedRules(columns["rules"])
        super().__init__(columns, rules=self.rules)

    def get(self, name: str, default: Any = None) -> Any:
        self.rules.were_read |= name == "rules"
        return super().get(name, default)


class WatchedCase(Case):
    """A case for one call of a function, which notes whether its rules are read. It must stay in this process."""

    __slots__ = ()

    @classmethod
    def around(cls, columns: dict[str, Any]) -> WatchedCase:
        case = cls()
        case._columns = _WatchedColumns(copy.deepcopy(columns))
        return case

    @property
    def rules_were_read(self) -> bool:
        return isinstance(self._columns, _WatchedColumns) and self._columns.rules.were_read

    def isolated(self) -> Case:
        return self
