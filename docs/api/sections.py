"""Lays out two sections of evalkit's docstrings for the site: `Columns:` as a table, and `Example:` as code."""

import re
import textwrap

import griffe

SECTION = re.compile(r"^(Columns|Example):\n((?:(?:    .*)?(?:\n|\Z))+)", re.MULTILINE)


def lay_out(section: re.Match[str]) -> str:
    body = textwrap.dedent(section[2]).strip()
    if section[1] == "Example":
        return f"```python\n{body}\n```\n\n"
    rows = ["| Column | Holds |", "|---|---|"]
    for entry in re.sub(r"\n +", " ", body).splitlines():
        names, _, meaning = entry.partition(": ")
        rows.append(f"| {', '.join(f'`{name}`' for name in names.split(', '))} | {meaning} |")
    return "\n".join(rows) + "\n\n"


class Sections(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = SECTION.sub(lay_out, obj.docstring.value)
