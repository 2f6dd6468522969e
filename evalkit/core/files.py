"""The one way to write a file: whole or not at all."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

from evalkit.core.errors import InputError

type FilePath = str | os.PathLike[str]


def expanded(path: FilePath) -> Path:
    """The path with `~` expanded. Every path that a user gives goes through here before the disk is asked about it."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on a name like "~$cases.xlsx"


def destination(path: FilePath, suffixes: Collection[str] = ()) -> Path:
    """The path with `~` expanded. If there are `suffixes`, it must end in one of them."""
    target = expanded(path)
    if suffixes and target.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {str(path)!r}. Give a name that ends in {' or '.join(suffixes)}.")
    return target


def write_file(path: FilePath, content: str | bytes) -> Path:
    """Writes bytes, or text as UTF-8, making the folders on the way. If it fails, an earlier file stays as it was."""
    target = destination(path)
    write_files(target.parent, {target.name: content})
    return target


def write_files(folder: FilePath, contents: Mapping[str, str | bytes]) -> Path:
    """Writes files that belong together, by name. None replaces an earlier file until all are written."""
    folder = destination(folder)
    drafts: dict[Path, Path] = {}
    try:
        with ExitStack() as cleanup:
            for name, content in contents.items():
                target = folder / name
                data = content.encode() if isinstance(content, str) else content
                if target.exists() and not target.is_file():  # a pipe or /dev/stdout must not be replaced
                    target.write_bytes(data)
                else:
                    drafts[target] = _draft(target.resolve(), data, cleanup)
            for target, draft in drafts.items():
                draft.replace(target.resolve())  # a link stays a link
    except OSError as error:
        raise InputError(f"Cannot write {str(target)!r}: {error.strerror}. Close it, or give another path.") from None
    return folder


def _draft(target: Path, data: bytes, cleanup: ExitStack) -> Path:
    """A file beside the target, with the target's permissions, ready to take its place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{token_hex(8)}.part")
    draft.touch()
    cleanup.callback(draft.unlink, missing_ok=True)
    if target.exists():  # before the content, so that a private file stays so and a read-only one refuses
        shutil.copymode(target, draft)
    draft.write_bytes(data)
    return draft
