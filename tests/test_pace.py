"""Each endpoint's limit is found as a run goes. Where time matters it is simulated, so the machine's load does not."""

import asyncio
import random
import selectors
from types import SimpleNamespace

import pytest
from aiohttp import web
from provider import completion

import evalkit as ek
from evalkit.gateway.endpoints import Endpoint
from evalkit.gateway.exchange import Fault, RequestFailed
from evalkit.gateway.faults import is_near_limit
from evalkit.gateway.throttle import Throttle
from evalkit.gateway.timeouts import Timeouts


class Skipping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def in_simulated_time(work):
    clock = Skipping()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(work), clock.now


async def drive(requests, at_once, *, queues=False, spread=0.0, per_second=1e9, trickle=0.0):
    """Sends requests through a throttle to a server whose usual reply takes a second."""
    throttle, loop = Throttle(Endpoint("there", ""), None, lambda: None), asyncio.get_running_loop()
    slots, draw = asyncio.Semaphore(at_once), random.Random(0)
    seen = SimpleNamespace(refused=0, throttle=throttle, quota=5 * per_second, filled=0.0)

    async def ask():
        while True:
            cohort = await throttle.enter("kind")
            began = loop.time()
            await asyncio.sleep(0.02)
            seen.quota = min(5 * per_second, seen.quota + per_second * (loop.time() - seen.filled))
            seen.filled = loop.time()
            if seen.quota >= 1 and (queues or not slots.locked()) and draw.random() >= trickle:
                break
            seen.refused += 1
            throttle.failed(RequestFailed("busy", Fault.RATE_LIMITED))
            throttle.leave()
            await asyncio.sleep(0.5)
        seen.quota -= 1
        async with slots:
            await asyncio.sleep(draw.lognormvariate(0, spread or 0.02))
        throttle.answered(cohort, loop.time() - began, near_limit=False, was_held=False)
        throttle.leave()

    await asyncio.gather(*(ask() for _ in range(requests)))
    return seen


@pytest.mark.parametrize(
    ("requests", "server", "most_seconds"),
    [
        (3000, {"at_once": 400}, 11),
        (3000, {"at_once": 260}, 1.35 * 12),
        (3000, {"at_once": 520}, 12),
        (3000, {"at_once": 400, "queues": True}, 13),
        (800, {"at_once": 8}, 1.1 * 100),
        (800, {"at_once": 8, "queues": True}, 1.1 * 100),
        (3000, {"at_once": 1000, "per_second": 50}, 1.2 * 55),
        (6000, {"at_once": 200, "spread": 0.7}, 1.4 * 38.3),
    ],
)
def test_a_limit_is_found_quickly_and_with_few_refusals(requests, server, most_seconds):
    seen, seconds = in_simulated_time(drive(requests, **server))
    assert seconds < most_seconds and seen.refused < 0.1 * (requests + seen.refused)


def test_a_queue_is_not_fed():
    seen, _ = in_simulated_time(drive(1000, 8, queues=True))
    assert seen.throttle.peak < 160


def test_refusals_that_fewer_requests_do_not_cure_do_not_slow_a_run():
    assert in_simulated_time(drive(2000, 1000, trickle=0.2))[1] < 2000 / 32


def test_a_request_does_not_time_out_in_a_queue_that_moves_but_does_if_it_is_forgotten():
    async def work():
        timeouts, server = Timeouts(10), asyncio.Lock()

        async def forgotten(_heard):
            await asyncio.sleep(1000)

        async def queued(_heard):
            async with server:
                await asyncio.sleep(4)

        return await asyncio.gather(*map(timeouts.limit, [forgotten] + 31 * [queued]), return_exceptions=True)

    outcomes, seconds = in_simulated_time(work())
    assert isinstance(outcomes[0], TimeoutError) and not any(outcomes[1:])
    assert seconds == pytest.approx(31 * 4 + 10)


@pytest.mark.parametrize("name", ["x-ratelimit-{}-tokens", "Anthropic-RateLimit-Input-Tokens-{}"])
@pytest.mark.parametrize(("left", "is_near"), [(b"24", True), (b"25", False), (b"-1", False)])
def test_rate_limit_headers_are_read(name, left, is_near):
    assert (
        is_near_limit([(name.format("limit").encode(), b"100"), (name.format("remaining").encode(), left)]) == is_near
    )


def gate(after, wanted, reply):
    """Answers `after` requests at once. The rest wait until `wanted()` holds, and fail if it never does."""
    state = SimpleNamespace(asked=0, is_open=False)

    async def model(seen):
        state.asked += 1
        if state.asked > after:
            for _ in range(3000):
                state.is_open = state.is_open or wanted()
                if state.is_open:
                    break
                await asyncio.sleep(0.01)
            else:
                return web.Response(status=401)
        return reply

    return model


def test_requests_in_flight_grow_past_the_first_32(served, provider, numbers):
    provider.models["m"] = gate(16, lambda: provider.in_flight >= 48, "0")
    assert served.run(numbers(100), "m@free", graders=ek.Exact()).status == "completed"


def test_candidates_go_on_while_a_judge_on_another_endpoint_is_full(served, provider, numbers):
    provider.models["judge"] = gate(0, lambda: len(provider.asked("echo")) >= 64, '{"score": 1}')
    served.add_endpoint("other", provider.url, price=0)
    assert served.run(numbers(80), "echo@free", graders=ek.Judge("judge@other", "Good?")).scores["passed"][0] == 80


@pytest.mark.parametrize(("concurrency", "left", "most"), [(5, "100", 5), (None, "1", 32 + 200 // 24)])
def test_a_number_or_a_quota_that_is_nearly_spent_holds_requests_back(
    served, provider, numbers, concurrency, left, most
):
    async def model(seen):
        await asyncio.sleep(0.02)
        headers = {"x-ratelimit-limit-requests": "100", "x-ratelimit-remaining-requests": left}
        return web.json_response(completion("0"), headers=headers)

    provider.models["m"] = model
    served.run(numbers(200), "m@free", graders=ek.Exact(), concurrency=concurrency)
    assert 1 < provider.most_in_flight <= most


def test_a_function_gets_32_calls_at_once_however_many_its_judge_takes(served, provider, numbers):
    calls = SimpleNamespace(now=0, most=0)

    async def app(case):
        calls.now += 1
        calls.most = max(calls.most, calls.now)
        await asyncio.sleep(0.05)
        calls.now -= 1
        return case.input

    provider.models["judge"] = lambda seen: '{"score": 1}'
    served.run(numbers(200), app, graders=ek.Judge("judge@free", "Good?"))
    assert calls.most == 32
