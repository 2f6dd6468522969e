"""Files into bytes, and bytes into text."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast
from zipfile import ZipFile

lazy import chardet

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath, expanded

MOST_BYTES = 4 * 10**9

_FENCE = re.compile(r"\s*(?:[^\n\"]*:\s*\n)?(?P<fence>```+)[\w-]*[ \t\r]*\n")
# What editors and spreadsheets save. Left open, the choice falls on DOS and mainframe code pages for short files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r"),
)


def suffix_of(path: FilePath) -> str:
    """The suffix that tells the format: `.csv` for `Cases.CSV.gz`."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def open_bytes(path: FilePath) -> BinaryIO:
    """The file's content, unpacked if it is gzip, once it is known to be whole and within the size limit."""
    file = expanded(path)
    try:
        if not file.is_file():
            fault = "is not a file" if file.exists() else f"does not exist (looked from {Path.cwd()})"
            raise InputError(f"{os.fspath(path)[:200]!r} {fault}. Give the path of a file.")
        with file.open("rb") as stream:
            packed = stream.read(2) == b"\x1f\x8b"
        size = file.stat().st_size
        if packed:
            size = 0
            with gzip.open(file) as unpacked:
                while size <= MOST_BYTES and (chunk := unpacked.read(2**20)):
                    size += len(chunk)
        if size > MOST_BYTES:
            raise InputError(f"{file.name} holds more than the limit of {MOST_BYTES / 1e9:g} GB. Split it.")
        return cast(BinaryIO, gzip.open(file) if packed else file.open("rb"))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file.name[:200]} cannot be read: {str(error)[:200]}. Check the file.") from None


def check_archive(archive: ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
        raise InputError(f"{name} unpacks to more than the limit of {MOST_BYTES / 1e9:g} GB. Split it.")


def read_bytes(path: FilePath) -> bytes:
    with open_bytes(path) as stream:
        return stream.read()


def read_text(path: FilePath) -> str:
    return decode(read_bytes(path), Path(path).name)[0]


def decode(data: bytes, name: str) -> tuple[str, str]:
    """The text, without a byte-order mark, and the name of the encoding it was read in."""
    encoding = _encoding_of(data, name)
    try:
        return data.decode(encoding), encoding
    except UnicodeError as error:
        raise _not_text(name, error) from None


@contextmanager
def open_text(path: FilePath) -> Iterator[TextIO]:
    """The file as a stream of lines that keep their own line ends, so that a large one is never in memory twice."""
    encoding = _encoding_of(read_bytes(path), Path(path).name)
    try:
        with io.TextIOWrapper(open_bytes(path), encoding, newline="") as stream:
            fenced = _FENCE.match(stream.read(1000))
            stream.seek(0)
            if fenced:
                inside = without_fence(stream.read(), Path(path).name)
                yield io.TextIOWrapper(io.BytesIO(inside.encode()), "utf-8", newline="")
            else:
                yield stream
    except UnicodeError as error:
        raise _not_text(Path(path).name, error) from None


def split_lines(text: str) -> list[str]:
    """Split at line ends only: `str.splitlines` also cuts at form feeds and Unicode separators."""
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n") if text else []


def _not_text(name: str, error: UnicodeError) -> InputError:
    return InputError(f"{name} is damaged or is not text ({error}). Save it again as UTF-8.")


def _encoding_of(data: bytes, name: str) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding=None)
    encoding = (found["encoding"] or "utf-8").lower()
    if encoding == "ascii":
        return "utf-8"
    if not encoding.startswith("utf"):
        _refuse_mixed(data, name)
    return encoding


def _refuse_mixed(data: bytes, name: str) -> None:
    """One stray byte makes a UTF-8 file pass for a code page, which would garble every other accent in it."""
    sound = data.decode(errors="ignore")
    accents, strays = len(sound) - len(sound.encode("ascii", "ignore")), len(data) - len(sound.encode())
    if accents >= strays > 0:
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(f"{name} looks like UTF-8, but line {line:,} is not. Mend it, and save the file as UTF-8.")


def without_fence(text: str, name: str) -> str:
    """What is inside a Markdown code block, as copied from a chat, on the same lines. Other text is unchanged."""
    if not (opening := _FENCE.match(text)):
        return text
    inside = text[opening.end() :].rstrip()
    if not inside.endswith(opening["fence"]):
        raise InputError(f"{name} starts with a Markdown fence (```) and does not end with one. Keep only its inside.")
    return "\n" * opening[0].count("\n") + inside.removesuffix(opening["fence"])
