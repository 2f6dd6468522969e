"""A run at work. It has its own thread and event loop, so it behaves alike in a script, a notebook and a coroutine."""

import asyncio
import atexit
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.core.status import COMPLETED, FAILED, STOPPED
from evalkit.core.words import counted
from evalkit.display.progress import Progress, ProgressBar
from evalkit.engine.jobs import Engine, Terms
from evalkit.engine.plan import Plan
from evalkit.engine.schedules import follow
from evalkit.store import runs
from evalkit.store.database import Store
from evalkit.store.locks import RunLock
from evalkit.store.safeguard import RunDisplaced

GRACE_S = 5.0
"""How long a stopping run waits for work that costs nothing. Paid replies are waited for until they come."""

active: dict[tuple[Path, int], Execution] = {}


class Execution:
    def __init__(self, store: Store, run: int, lock: RunLock, plan: Plan, terms: Terms) -> None:
        self._store, self._run, self._lock, self._terms = store, run, lock, terms
        self._engine: Engine | None = None
        self._began = time.monotonic()
        self._stop: tuple[str, float | None] | None = None
        self._wake: Callable[[], object] = lambda: None
        self._finished = threading.Event()
        self._progress = Progress(0, len(plan.order) * len(plan.candidates) * plan.repeats, 0, 0.0, terms.budget)
        self._raised: BaseException | None = None
        self.stop_reason: str | None = None
        active[store.path, run] = self
        threading.Thread(target=self._main, args=(plan,), name=f"evalkit-run-{run}", daemon=True).start()

    def _main(self, plan: Plan) -> None:
        status = STOPPED
        try:
            status, self.stop_reason = asyncio.run(self._drive(plan))
        except RunDisplaced as error:
            self._raised, self.stop_reason = error, str(error)
            print(error, file=sys.stderr)  # a run in the background has no lab left to say it in
        except BaseException as error:
            self._raised = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error
            self.stop_reason = f"It hit an unexpected error: {self._raised!r}"
        try:
            if isinstance(self._raised, RunDisplaced):  # its id may be another run's now
                self._lock.abandon()
            else:
                runs.finish(self._store, self._run, self._lock, status, self.stop_reason)
        except EvalkitError as error:  # its lock is free, so it shows as stopped all the same
            self.stop_reason = self.stop_reason or str(error)
        finally:
            self._progress, self._engine = self.progress(), None
            if active.get((self._store.path, self._run)) is self:
                del active[self._store.path, self._run]
            self._finished.set()

    async def _drive(self, plan: Plan) -> tuple[str, str | None]:
        self._engine = engine = Engine(self._store, self._run, plan, self._terms)
        loop, work = asyncio.get_running_loop(), asyncio.create_task(follow(engine))

        def end_unless_paid_for() -> None:
            if engine.gateway.paid_in_flight:
                loop.call_later(0.1, end_unless_paid_for)
            else:
                work.cancel()

        def obey() -> None:
            if self._stop:
                reason, grace = self._stop
                engine.gateway.stop(reason)
                if grace is None:
                    loop.call_later(GRACE_S, end_unless_paid_for)
                else:
                    loop.call_later(grace, work.cancel)

        self._wake = lambda: loop.call_soon_threadsafe(obey)
        obey()
        try:
            with suppress(asyncio.CancelledError):
                await work
        finally:
            await engine.close()
        if engine.interrupted:
            self._raised = self._interrupt()
        failures = [f"{plan.names[index]} was ended by {why}." for index, why in engine.ended.items()]
        if engine.gateway.stop_reason:
            if engine.batches.open:
                named = ", ".join(batch.id or "one whose id is not known yet" for batch in engine.batches.open)
                failures.append(f"Its batches go on at the provider, and resuming collects them: {named}.")
            status = FAILED if engine.gateway.has_failed else STOPPED
            return status, " ".join([engine.gateway.stop_reason, *failures])
        return (FAILED, " ".join([*failures, "Mend that, then resume."])) if failures else (COMPLETED, None)

    def stop(self, reason: str, grace: float | None = None) -> None:
        """With `grace`, even paid replies are abandoned after so many seconds."""
        self._stop = reason, grace
        if engine := self._engine:  # at once, since a busy loop may be slow to wake
            engine.gateway.stop_reason = engine.gateway.stop_reason or reason
        with suppress(RuntimeError):  # the loop has ended
            self._wake()

    def progress(self) -> Progress:
        if not (engine := self._engine):
            return self._progress
        gateway, fresh = engine.gateway, engine.done - engine.done_before
        left = (time.monotonic() - self._began) / fresh * max(0, engine.total - engine.done) if fresh else None
        note = f"{gateway.waiting} waiting to retry" if gateway.waiting else ""
        if gateway.defer or engine.batches.open:  # the time that a batch takes cannot be foreseen
            left, note = None, engine.batches.note if engine.batches.open else note
        in_flight = list(gateway.paid_in_flight.values())
        if gateway.stop_reason:
            left, note = None, "stopping"
            if in_flight:
                note = f"stopping after {counted(len(in_flight), 'paid request')}; stop again to abandon them"
        spent, at_risk = gateway.budget.surely_spent, gateway.budget.at_risk + sum(in_flight)
        done = min(engine.done, engine.total)
        return Progress(done, engine.total, engine.errors, spent, self._terms.budget, left, note, at_risk)

    @property
    def awaits_paid_replies(self) -> bool:
        engine = self._engine
        return bool(engine and engine.gateway.paid_in_flight)

    def _interrupt(self) -> KeyboardInterrupt:
        """IPython shows what `_render_traceback_` gives in place of the frames, which say nothing here."""
        message = (
            f"Run {self._run} was interrupted. Its results are kept, and lab.resume({self._run}) goes on from there."
        )
        interrupt = KeyboardInterrupt(message)
        vars(interrupt)["_render_traceback_"] = partial(list, [message])
        return interrupt

    def join(self, timeout: float | None = None) -> bool:
        return self._finished.wait(timeout)

    def follow(self, bar: ProgressBar | None) -> None:
        """Waits for the end, moving the bar."""
        try:
            self._wait(bar)
        except KeyboardInterrupt:
            self.stop("It was interrupted.")
            try:
                self._wait(bar)
            except KeyboardInterrupt:  # a second one does not wait for the replies in flight
                self.stop("It was interrupted.", 0)
                self._finished.wait()
            raise self._interrupt() from None
        finally:
            if bar:
                bar.update(replace(self.progress(), seconds_left=None, note=""))
                bar.close()
        if self._raised:
            raise self._raised

    def _wait(self, bar: ProgressBar | None) -> None:
        while not self._finished.wait(0.2):
            if bar:
                bar.update(self.progress())


@atexit.register
def _stop_all() -> None:
    executions = list(active.values())
    for execution in executions:
        execution.stop("The program ended before it finished.")
    for execution in executions:
        while not execution.join(GRACE_S + 5) and execution.awaits_paid_replies:
            print("Waiting for replies that are paid for. Interrupt to abandon them.", file=sys.stderr)
        execution.join(5)
