"""A case's grader, rules, tags, tools and turns, from the ways people write them."""

import re
from typing import Any

from evalkit.core.errors import InputError
from evalkit.core.message import Call
from evalkit.core.schemas import read_tools
from evalkit.readers.formats.cells import as_list, as_text, brief, is_blank, parse_json
from evalkit.readers.formats.files import split_lines

_BULLET = re.compile(r"\s*(?:[-*•–]|\d{1,2}[.)])\s+")
_JSON_START = re.compile(r"""\s*(?:\[\s*["'{\]]|\{\s*["'])""")
_RULE_FIELDS = ("id", "text", "rule", "tags", "tag", "grader")


def read_grader(cell: Any) -> dict[str, Any]:
    """A grader's definition, from a dict, its JSON, a type's name, or a list of those."""
    if isinstance(cell, str):
        cell = parse_json(cell) if cell.lstrip().startswith(("{", "[")) else {"type": cell.strip().lower()}
    if isinstance(cell, list) and cell:
        return all_of([read_grader(item) for item in cell])
    if not isinstance(cell, dict) or not isinstance(cell.get("type"), str):
        raise InputError(f'the grader {brief(cell)} has no type; write it like {{"type": "exact"}}')
    # Parquet gives every row the fields of all rows, as nulls.
    return {name: value for name, value in cell.items() if value is not None}


def all_of(graders: list[dict[str, Any]]) -> dict[str, Any]:
    return graders[0] if len(graders) == 1 else {"type": "all", "graders": graders}


def read_rules(cell: Any) -> list[dict[str, Any]]:
    """Rules with ids, from a list of texts or dicts, its JSON, or a text with one rule a line."""
    if isinstance(cell, str) and _JSON_START.match(cell):
        cell = parse_json(cell)
    elif isinstance(cell, str):
        cell = [line for line in split_lines(cell) if line.strip()]
        bullets = [_BULLET.match(line) for line in cell]
        if all(bullets):
            cell = [line[bullet.end() :] for line, bullet in zip(cell, bullets, strict=True) if bullet]
    items = [item for item in as_list(cell) if not is_blank(item)]
    rules = [_rule(item, f"r{number}") for number, item in enumerate(items, 1)]
    seen = set()
    for rule in rules:
        if rule["id"] in seen:
            raise InputError(f"two rules have the id {rule['id']!r}; give each its own")
        seen.add(rule["id"])
    return rules


def read_tags(cell: Any) -> list[str]:
    """Tags from a list, its JSON, or a text that separates them by commas, semicolons or lines."""
    if isinstance(cell, str):
        cell = parse_json(cell) if _JSON_START.match(cell) else re.split(r"[,;\r\n]", cell)
    return [as_text(tag).strip() for tag in as_list(cell) if not is_blank(tag)]


def read_tool_schemas(cell: Any) -> Any:
    """A list of tools, checked and left in the form that they have. Words, such as "hammer", are no tools."""
    cell = _parsed(cell)
    if not isinstance(cell, list | dict):
        return cell
    read_tools(as_list(cell))
    return as_list(cell) or None


def read_turns(cell: Any) -> Any:
    """The texts of further user messages. A number is a count, and stays as it is."""
    cell = _parsed(cell)
    if isinstance(cell, int | float) or (isinstance(cell, str) and cell.replace(".", "").isdecimal()):
        return cell
    turns = []
    for turn in as_list(cell):
        text = turn.get("content") if isinstance(turn, dict) and turn.get("role") == "user" else turn
        if is_blank(text) or isinstance(text, list | dict):
            raise InputError(f"the turn {brief(turn)} is not a user's text; earlier messages belong in the input")
        turns.append(as_text(text))
    return turns or None


def read_calls(cell: Any) -> list[dict[str, Any]]:
    """Each call's `name` and `arguments`. An empty list means that nothing should be called."""
    calls = []
    for given in as_list(_parsed(cell)):
        call = (given.get("function") or given) if isinstance(given, dict) else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            raise InputError(f'the expected call {brief(given)} needs a name: {{"name": ..., "arguments": {{...}}}}')
        if unknown := call.keys() - {"name", "arguments", "id", "type"}:
            raise InputError(f"the expected call of {call['name']!r} has {min(unknown)!r}; give name and arguments")
        arguments = Call.of("", call["name"], call.get("arguments")).arguments
        if arguments is None:
            raise InputError(f"the arguments of the expected call of {call['name']!r} must be a JSON object")
        calls.append({"name": call["name"], "arguments": arguments})
    return calls


def _parsed(cell: Any) -> Any:
    return parse_json(cell) if isinstance(cell, str) and _JSON_START.match(cell) else cell


def _rule(item: Any, default_id: str) -> dict[str, Any]:
    if isinstance(item, str):
        item = parse_json(item) if item.lstrip().startswith('{"') and item.rstrip().endswith("}") else {"text": item}
    if not isinstance(item, dict):
        raise InputError(f"the rule {brief(item)} is neither text nor a dict; write it in words")
    item = {name: value for name, value in item.items() if not is_blank(value)}
    if "type" in item and not item.keys() & {"grader", "rule"}:  # a bare grader
        item = {name: item.pop(name) for name in ("id", "tags") if name in item} | {"grader": item}
    if unknown := item.keys() - _RULE_FIELDS:
        raise InputError(f"a rule has the unknown field {min(unknown)!r}; a rule has id, text, tags and grader")
    rule: dict[str, Any] = {"id": as_text(item.get("id", default_id)).strip()}
    if (text := item.get("text", item.get("rule"))) is not None:
        rule["text"] = as_text(text).strip()
    elif "grader" not in item:
        raise InputError(f"the rule {rule['id']!r} is empty; give it a text or a grader")
    if tags := read_tags(item.get("tags", item.get("tag"))):
        rule["tags"] = tags
    if "grader" in item:
        rule["grader"] = read_grader(item["grader"])
    return rule
