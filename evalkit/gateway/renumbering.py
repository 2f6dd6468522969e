"""Finds cases again in another version of their dataset, where their ids may differ."""

from collections import defaultdict, deque
from collections.abc import Sequence

from evalkit.core.case import Case
from evalkit.core.spec import digest


def former_ids(cases: Sequence[Case], earlier: Sequence[Case]) -> dict[str, str]:
    """The id that each case had among the `earlier` ones. None is given twice, so duplicates keep their own replies."""
    found: dict[str, str] = {}
    columns = _columns(cases[0], earlier[0])
    for alike_in in (["case_id", *columns], columns, ["case_id", "input"], ["input"], ["case_id"]):  # the best first
        taken = set(found.values())
        free: defaultdict[bytes, deque[str]] = defaultdict(deque)
        for case in earlier:
            if case.case_id not in taken:
                free[_content(case, alike_in)].append(case.case_id)
        for case in cases:
            if case.case_id not in found and (matches := free.get(_content(case, alike_in))):
                found[case.case_id] = matches.popleft()
    return found


def numbered_by_row(cases: Sequence[Case]) -> bool:
    return all(case.case_id == str(row) for row, case in enumerate(cases, 1))


def _columns(one: Case, other: Case) -> list[str]:
    return [name for name in dict.fromkeys([*one, *other]) if name != "case_id"]


def _content(case: Case, columns: Sequence[str]) -> bytes:
    return digest([case.get(column) for column in columns])
