"""Work that would stall the event loop: users' blocking functions, local models and heavy graders."""

import asyncio
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Hashable, Sequence, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

lazy import loky  # its workers, unlike multiprocessing's, do not run the user's script again

from evalkit.core.errors import EvalkitError
from evalkit.gateway.exchange import Halt

Outcome = tuple[Any, BaseException | None]
Batch = Callable[[Sequence[Any]], list[Outcome]]

_CHUNK_S = 0.05
_LOOK_FOR_WORKERS_S = 1.0
_LOOKS_WITHOUT_WORKERS = 30  # time enough for a cluster to restart one
_PROCESSES_PAY_AFTER_S = 0.3


class WorkerFailed(Halt):
    """The executor broke, which says nothing about the cases it held."""


def each(function: Callable[..., Any], calls: Sequence[Any]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for arguments in calls:
        try:
            outcomes.append((function(*arguments), None))
        except Exception as error:
            outcomes.append((None, error))
        except BaseException as error:  # carried home, for it would end a worker's thread or the event loop
            stop = Halt("interrupted") if isinstance(error, KeyboardInterrupt) else error
            outcomes.append((None, EvalkitError(repr(error)) if isinstance(error, SystemExit) else stop))
    return outcomes


def _timed(batch: Batch, items: Sequence[Any]) -> tuple[list[Outcome], float]:
    start = time.perf_counter()
    return batch(items), time.perf_counter() - start


class Lane:
    """Sends calls to an executor in chunks, since a trip costs more than a quick call does.

    Chunks are sized from the time that calls have taken, so slow calls travel alone and run side by side.
    """

    def __init__(self, batch: Batch, executor: Executor, width: int, *, size: int | None = None) -> None:
        self.executor, self.width = executor, width
        self.busy_s = 0.0
        self._batch = batch
        self._fixed_size, self._size = size, size or 1
        self._queue: deque[tuple[Any, asyncio.Future[tuple[Any, float]]]] = deque()
        self._running: set[asyncio.Future[Any]] = set()
        self._lost: str | None = None
        self._loop = asyncio.get_running_loop()

    def submit(self, item: Any) -> asyncio.Future[tuple[Any, float]]:
        """Gives the item's result and its share of the seconds that its chunk took."""
        if not self._queue:
            self._loop.call_soon(self._dispatch)
        self._queue.append((item, result := self._loop.create_future()))
        return result

    def drop_waiting(self) -> None:
        while self._queue:
            if not (result := self._queue.popleft()[1]).done():
                result.set_exception(Halt())

    def abandon(self, why: str) -> None:
        """Fails the chunks that are with the executor."""
        for chunk in self._running:
            self._lost = why
            chunk.cancel()

    def _dispatch(self) -> None:
        while self._queue and len(self._running) < self.width:
            taken = [self._queue.popleft() for _ in range(min(self._size, len(self._queue)))]
            items, results = zip(*taken, strict=True)
            try:
                chunk = self._loop.run_in_executor(self.executor, _timed, self._batch, items)
            except Exception as error:
                chunk = self._loop.create_future()
                chunk.set_exception(error)
            self._running.add(chunk)
            chunk.add_done_callback(partial(self._deliver, results))

    def _deliver(self, results: Sequence[asyncio.Future[Any]], chunk: asyncio.Future[Any]) -> None:
        self._running.remove(chunk)
        outcomes: list[Outcome]
        if broken := (asyncio.CancelledError() if chunk.cancelled() else chunk.exception()):
            failure = WorkerFailed(f"The executor failed: {self._lost or repr(broken)}")
            outcomes, seconds = [(None, failure)] * len(results), 0.0
        else:
            outcomes, seconds = chunk.result()
            self.busy_s += seconds
            fitting = int(_CHUNK_S * len(results) / (seconds + 1e-9))
            self._size = self._fixed_size or max(1, min(4 * self._size, fitting))
        for result, (value, error) in zip(results, outcomes, strict=True):
            if result.done():
                continue
            if error is None:
                result.set_result((value, seconds / len(results)))
            else:  # a future refuses StopIteration
                result.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
        self._loop.call_soon(self._dispatch)


class Workers:
    """A run's lanes. With an `executor`, all work that can travel goes there."""

    def __init__(self, threads: int, executor: Any = None) -> None:
        self._threads, self._thread_count = ThreadPoolExecutor(threads, "evalkit"), threads
        self._lanes: dict[Hashable, Lane] = {}
        self.async_slots = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(threads))
        """By function: an `async` one is called no more often at once than one in threads."""
        self._side_loop: asyncio.AbstractEventLoop | None = None
        self._executor, self._width = executor, 2 * getattr(executor, "_max_workers", threads)
        self._dask = executor if hasattr(executor, "get_executor") else None
        self._watch: asyncio.Task[None] | None = None
        if self._dask:  # a Dask client, which would merge equal calls unless told otherwise
            self._executor = executor.get_executor(pure=False)
            self._dask_threads = sum(executor.nthreads().values())
            self._width = 2 * max(1, self._dask_threads)

    def _away(self) -> tuple[Executor, int]:
        if self._dask and not self._watch:
            self._watch = asyncio.create_task(self._watch_dask(self._dask.nthreads))
        return self._executor, self._width

    async def _watch_dask(self, workers: Callable[[], Sized]) -> None:
        """Dask keeps work queued for ever when it has no workers. A cluster that is yet to get any is waited for."""
        had_workers, looks = bool(self._dask_threads), 0
        while True:
            await asyncio.sleep(_LOOK_FOR_WORKERS_S)
            looks += 1
            with suppress(Exception):  # a scheduler that does not answer has none
                if await asyncio.to_thread(workers):
                    had_workers, looks = True, 0
            if had_workers and looks >= _LOOKS_WITHOUT_WORKERS:
                for lane in self._lanes.values():
                    if lane.executor is self._executor:
                        lane.abandon("its Dask cluster has no workers left")

    def call(self, function: Callable[..., Any], *arguments: Any, here: bool = False) -> asyncio.Future[Any]:
        """Calls a user's function, giving its result and seconds. `here` keeps it in this process."""
        if id(function) not in self._lanes:
            away = self._executor is not None and not here
            place = self._away() if away else (self._threads, self._thread_count)
            self._lanes[id(function)] = Lane(partial(each, function), *place, size=1 if here else None)
        return self._lanes[id(function)].submit(arguments)

    def aside[T](self, work: Coroutine[None, None, T]) -> asyncio.Future[T]:
        """Runs a coroutine on a second loop, so that the gateway can answer it even if it blocks while it asks."""
        if self._side_loop is None:
            self._side_loop = asyncio.new_event_loop()
            threading.Thread(target=_run_until_stopped, args=(self._side_loop,), name="evalkit", daemon=True).start()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._side_loop))

    async def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a pure, module-level function, on all cores once it has proved heavy enough to pay for them."""
        result = self.call(function, *arguments)
        lane = self._lanes[id(function)]
        if lane.executor is self._threads:
            lane.width = 1
            if lane.busy_s > _PROCESSES_PAY_AFTER_S:
                lane.executor, lane.width = loky.get_reusable_executor(timeout=30), 2 * (os.cpu_count() or 1)
        return (await result)[0]

    def batched(self, key: Hashable, batch: Batch, item: Any, *, size: int) -> asyncio.Future[tuple[Any, float]]:
        """Adds an item to the next batch of a function that takes many at once."""
        if key not in self._lanes:
            place = (self._threads, 1) if self._executor is None else self._away()
            self._lanes[key] = Lane(batch, *place, size=size)
        return self._lanes[key].submit(item)

    def drop_waiting(self) -> None:
        for lane in self._lanes.values():
            lane.drop_waiting()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._watch:
            self._watch.cancel()
        if self._side_loop:
            self._side_loop.call_soon_threadsafe(self._side_loop.stop)


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which cancels what is left, and closes it
        loop.run_forever()
