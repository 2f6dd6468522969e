"""An upload of any size."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from evalkit.core.errors import InputError
from evalkit.widgets.calls import Outcome
from evalkit.widgets.scripted import Scripted, source_of


@dataclass
class _Transfer:
    id: float
    path: Path
    size: int
    received: int = 0


class Upload(Scripted):
    """`on_path` is given "" as an upload begins, and the path of the copy once it is whole.

    Readers take paths. The copy stays outside the lab, where deleting the suite would leave it behind.
    """

    script = source_of("upload.js")

    def __init__(self, outcome: Outcome, on_path: Callable[[str], object]) -> None:
        super().__init__()
        self._outcome, self._on_path = outcome, on_path
        self._folder: TemporaryDirectory[str] | None = None
        self._transfer: _Transfer | None = None
        self.on_msg(self._receive)

    def _receive(self, _: object, message: dict[str, Any], pieces: list[bytes]) -> None:
        with self._outcome.action(""):
            if "name" in message:
                self._on_path("")
                self._folder = self._folder or TemporaryDirectory(prefix="evalkit-")
                path = Path(mkdtemp(dir=self._folder.name), Path(message["name"]).name)
                self._transfer, pieces = _Transfer(message["id"], path, message["size"]), [b""]
            if self._transfer and self._transfer.id == message["id"]:
                self._append(self._transfer, pieces)

    def _append(self, transfer: _Transfer, pieces: list[bytes]) -> None:
        name = transfer.path.name
        if not pieces:
            raise InputError(f"The browser could not read {name}. Upload it again.")
        with transfer.path.open("ab") as copy:
            transfer.received += copy.write(pieces[0])
        if transfer.received < transfer.size:
            self._outcome.say(f"Uploading {name}: {transfer.received / transfer.size:.0%}", "hint")
            self.send({"id": transfer.id, "from": transfer.received})
        else:
            self._on_path(str(transfer.path))
