"""Outputs that exist already."""

import hashlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import orjson

from evalkit.candidates.base import Producer
from evalkit.candidates.showing import Shown
from evalkit.core.case import Case
from evalkit.core.errors import InputError
from evalkit.core.files import expanded
from evalkit.core.message import after_history, last_text
from evalkit.core.output import Output
from evalkit.core.spec import Form, digest, storable, to_json
from evalkit.core.status import REQUEST_ERROR
from evalkit.gateway.session import Session
lazy from evalkit.readers.recorded import read_takes


class Recorded(Producer):
    """Outputs that exist already, as a candidate.

    Args:
        source: A column of the dataset; a Series, mapping, table or file keyed by case id; or a list or text file in
            the cases' order. A table has `case_id`, and `output` or `messages`; it may add `data` and `repeat`.
        name: Its name in tables. By default, that of the column, file or Series.

    Example:
        lab.run(dataset, [ek.Recorded("reply"), ek.Recorded("outputs.csv", name="new")], graders=["exact"])
    """

    def __init__(self, source: Any, *, name: str | None = None) -> None:
        self.source, self.name = source, name
        self._takes: list[dict[str, Output]] = []

    def __repr__(self) -> str:
        return f"Recorded({self.default_name!r})"

    @property
    def default_name(self) -> str:
        if self.name:
            return self.name
        if not isinstance(self.source, str | os.PathLike):
            series_name = getattr(self.source, "name", None)
            return series_name if isinstance(series_name, str) else "recorded"
        if os.path.isfile(expanded(self.source)):  # noqa: PTH113 (any text may be asked about)
            return Path(Path(self.source).name.removesuffix(".gz")).stem
        return str(self.source)

    def read(self, cases: Sequence[Case], columns: Collection[str], repeats: int) -> Recorded:
        """A copy that holds the output for each of these cases."""
        ids = [case.case_id for case in cases]
        if isinstance(self.source, str) and self.source in columns:
            takes = [[_as_output(case.get(self.source)) for case in cases]]
        elif isinstance(self.source, str) and not os.path.exists(expanded(self.source)):  # noqa: PTH110
            raise InputError(f"{self.source!r} is neither a file nor one of the columns: {', '.join(columns)}.")
        else:
            takes = read_takes(self.source, ids, [(case.get("start"), case.get("end")) for case in cases])
        if len(takes) not in (1, repeats):
            raise InputError(f"{self.default_name!r} has {len(takes)} repeats recorded. Give repeats={len(takes)}.")
        for take in takes:
            for case, output in zip(cases, take, strict=True):
                if output.text is None and output.messages:
                    output.text = last_text(after_history(output.messages, case.input))
        held = Recorded(None, name=self.default_name)
        held.hold([dict(zip(ids, take, strict=True)) for take in takes])
        return held

    def hold(self, takes: list[dict[str, Output]]) -> None:
        """Takes each repeat's outputs, by case id and in the cases' order. One take serves every repeat."""
        self._takes = takes[:1] if all(take == takes[0] for take in takes[1:]) else takes

    def form(self) -> Form:
        content = hashlib.sha256()
        for take in self._takes:
            for output in take.values():
                content.update(orjson.dumps(output.text))
                if output.messages or output.data is not None:
                    content.update(digest([output.data, output.messages]))
        return {"recorded": content.hexdigest()[:32]}

    def output(self, case: Case, repeat: int) -> Output:
        """The output held for this case, or an error if there is none."""
        output = self._takes[repeat % len(self._takes)][case.case_id]
        if output.text is None:
            return Output(None, status=REQUEST_ERROR, reason="no output is recorded for this case")
        return output

    async def produce(self, case: Case, session: Session, shown: Shown) -> Output:
        return self.output(case, session.repeat)


def _as_output(cell: object) -> Output:
    if cell is None:
        return Output("")
    return Output(storable(cell) if isinstance(cell, str) else to_json(cell))
