"""Users' patterns, searched under a time limit."""

from collections import Counter
from typing import Any

import regex

from evalkit.core.errors import EvalkitError
from evalkit.graders.base import Ungradable

TIME_LIMIT_S = 1.0
_MOST_TIMEOUTS = 3


class Patterns:
    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self._timeouts: Counter[str] = Counter()

    def search(self, pattern: str, text: str) -> Any:
        if pattern not in self._compiled:
            try:
                self._compiled[pattern] = regex.compile(pattern)
            except (regex.error, RecursionError, OverflowError) as error:
                raise Ungradable(f"the pattern {pattern!r:.200} is not valid: {error}") from None
        # A pattern that keeps timing out gets a moment for each further text, or a large run would take hours.
        limit = TIME_LIMIT_S if self._timeouts[pattern] < _MOST_TIMEOUTS else 0.005
        try:
            return self._compiled[pattern].search(text, timeout=limit)
        except TimeoutError:
            self._timeouts[pattern] += 1
            raise EvalkitError(f"the pattern {pattern!r:.200} ran out of time; avoid nested repeats") from None
