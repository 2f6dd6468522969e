"""The gateway as one candidate or grader sees it while it works on one case."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from evalkit.core.marks.opened import Opened
from evalkit.core.message import Message, all_images
from evalkit.core.output import Output
from evalkit.core.spec import Form, digest, to_json
from evalkit.gateway.exchange import Halt, Reply, Request
from evalkit.gateway.gateway import Gateway
from evalkit.gateway.sight import check_seen
from evalkit.store.requests import Entry

_NO_OUTPUT = Output()


class Session:
    """Labels requests for the log, and adds up what their replies cost and how long they took."""

    __slots__ = (
        "_asked",
        "amend",
        "candidate",
        "case_id",
        "cost",
        "gateway",
        "halt",
        "images",
        "messages",
        "opened",
        "output",
        "output_of",
        "repeat",
        "role",
        "seconds",
        "sent",
    )

    def __init__(self, gateway: Gateway, candidate: str, case_id: str, repeat: int, role: str, output_of: Any = None):
        self.gateway, self.candidate, self.case_id, self.repeat, self.role = gateway, candidate, case_id, repeat, role
        self.output_of = output_of
        """For graders: gives another candidate's `Output` for this case by name, or None if it has none."""
        self.output = _NO_OUTPUT
        """For graders: the whole of the output whose text they are given, with its data and messages."""
        self.amend: Callable[[Request], Request] | None = None
        """Changes each request before it is asked."""
        self.images: Sequence[Form] = ()
        """The case's, which every judge is shown."""
        self.cost = self.seconds = 0.0
        self.sent = False
        """Whether it has asked anything that was not answered before."""
        self.halt: Halt | None = None
        """What stopped one of its requests, which ends the job even if a user's code catches it."""
        self.messages: Sequence[Message] = ()
        """The conversation that a function held through `gateway.url`."""
        self.opened: list[Opened] = []
        """The files of each call of a user's function."""
        self._asked: dict[bytes, int] = {}

    def entry(
        self, model: str, place: str | None, asked: Sequence[object], step: str | None = None, prompt: Any = None
    ) -> Entry:
        first = digest([self.case_id, self.repeat, self.role, model, place, asked])
        times = self._asked[first] = self._asked.get(first, 0) + 1
        fingerprint = _counted(first, times)
        entry = Entry(self.candidate, self.case_id, self.repeat, self.role, step, model, place, fingerprint, prompt)
        if self.gateway.ledger.renumbered:
            self.gateway.ledger.carry_over(entry, partial(self._fingerprint_under, entry, asked, times))
        return entry

    def _fingerprint_under(self, entry: Entry, asked: Sequence[object], times: int, case_id: str) -> bytes:
        if entry.endpoint is None:  # a function is asked the case's columns, the id among them
            asked = [
                part | {"case_id": case_id} if isinstance(part, dict) and "case_id" in part else part for part in asked
            ]
        return _counted(digest([case_id, self.repeat, self.role, entry.model, entry.endpoint, asked]), times)

    async def ask(self, target: str, request: Request, *, step: str | None = None, at_once: bool = False) -> Reply:
        """A model's reply. A named `step` has its prompt kept too, as an audit trail.

        `at_once` is for users' functions, which cannot be left and taken up again when a batch has ended.
        """
        model = self.gateway.directory.resolve(target)
        if self.amend:
            request = self.amend(request)
        asked: list[object] = [
            request.messages,
            request.max_tokens,
            request.temperature,
            request.params,
            request.schema,
            request.choices,
        ]
        if request.tools:  # only then, so that stored replies keep their fingerprints
            asked.append(request.tools)
        if request.relayed:
            asked.append([request.relayed.path, request.relayed.body, request.relayed.headers])
        entry = self.entry(model.name, model.place, asked, step, to_json(request.messages) if step else None)
        self.sent = self.sent or not self.gateway.ledger.knows(entry) or entry.fingerprint in self.gateway.ledger.fresh
        if self.gateway.defer and not at_once:
            self.gateway.defer(model, request, entry)
        try:
            reply = await self.gateway.ask(model, request, entry, is_underway=self.role == "judge" or self.cost > 0)
            if all_images(request.messages):
                await check_seen(self.gateway, model, request, reply, entry)
        except Halt as halt:
            self.halt = halt
            raise
        self.cost += reply.cost or 0.0
        self.seconds += reply.latency_s
        return reply

    def is_local(self, target: str) -> bool:
        return self.gateway.directory.resolve(target).is_local


def _counted(fingerprint: bytes, times: int) -> bytes:
    """The same question put twice wants two answers."""
    return fingerprint if times == 1 else digest([fingerprint.hex(), times])


async def together(*work: Awaitable[Any]) -> list[Any]:
    """Like `asyncio.gather`, but a failure waits for the rest, whose replies are being paid for."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for kind in (Halt, BaseException):
        for result in results:
            if isinstance(result, kind):
                raise result
    return list(results)
