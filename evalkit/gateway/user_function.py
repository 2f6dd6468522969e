"""Calls a user's function: a candidate, a grader or a tool."""

import inspect
from collections.abc import Awaitable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from evalkit.core.case import Case, WatchedCase
from evalkit.core.errors import EvalkitError
from evalkit.core.functions import Function, extras_wanted, is_async, name_of
from evalkit.core.marks.opened import Opened, call_noting, noting
from evalkit.core.spec import Form
from evalkit.gateway.exchange import Halt
from evalkit.gateway.handle import GatewayHandle
from evalkit.gateway.session import Session
lazy from evalkit.gateway.bridge.relay import Relay


class UserFunction:
    """A user's function, called the way it was written: sync or async, with or without the gateway."""

    def __init__(self, function: Function, *arguments: str, offered: Sequence[str] = ()) -> None:
        self.function = function
        self.name = name_of(function)
        self.wants = extras_wanted(function, arguments, offered)
        self.uses_gateway = "gateway" in self.wants
        self._is_async = is_async(function)
        self._noted = partial(call_noting, function)

    async def call(self, session: Session, case: Case, *rest: Any, **extras: Any) -> tuple[Any, float]:
        """What it returns, and the seconds it took."""
        alone = self.uses_gateway or isinstance(case, WatchedCase)
        return await self.run(session, (case.isolated(), *rest), extras, alone=alone)

    async def run(
        self, session: Session, arguments: tuple[Any, ...], extras: Form, *, alone: bool
    ) -> tuple[Any, float]:
        """The same for any arguments. `alone` keeps it in this process, and out of any chunk of calls."""
        if not self.uses_gateway:
            return await self._run(session, arguments, extras, alone=alone)
        bridge = session.gateway.open_bridge()
        relay = Relay(session.gateway.directory, partial(session.ask, at_once=True))
        url, key = await bridge.url(), bridge.admit(relay)
        extras["gateway"] = GatewayHandle(session, url, key, blocking=not self._is_async)
        try:
            called = await self._run(session, arguments, extras, alone=alone)
        except Exception as error:
            failure = await bridge.dismiss(key)
            raise session.halt or failure or error from None
        failure = await bridge.dismiss(key)
        if swallowed := session.halt or failure:  # what it returned in their place is no answer
            raise swallowed
        session.messages = relay.messages
        return called

    async def _run(
        self, session: Session, arguments: tuple[Any, ...], extras: Form, *, alone: bool
    ) -> tuple[Any, float]:
        if self._is_async:
            (result, opened), seconds = self._noted(arguments, extras), 0.0
        else:
            workers = session.gateway.workers
            (result, opened), seconds = await workers.call(self._noted, arguments, extras, here=alone)
        session.opened.append(opened)
        if inspect.isawaitable(result):
            async with session.gateway.workers.async_slots[id(self.function)]:
                if session.gateway.stop_reason and self._is_async and inspect.iscoroutine(result):
                    result.close()
                    raise Halt
                start = perf_counter()
                work = _awaited(result, opened)
                result = await (session.gateway.workers.aside(work) if self.uses_gateway else work)
                seconds += perf_counter() - start
        return result, seconds


async def _awaited(result: Awaitable[object], opened: Opened) -> object:
    try:
        with noting(opened):
            return await result
    except KeyboardInterrupt:
        raise Halt("interrupted") from None
    except SystemExit as error:
        raise EvalkitError(repr(error)) from None
