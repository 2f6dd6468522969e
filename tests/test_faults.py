"""Providers that are busy, broken, dead or out of credit."""

import asyncio
import random
import socket
import time
from collections import Counter
from email.utils import formatdate

import pytest
from aiohttp import web
from provider import completion, error

import evalkit as ek


def first_time(fault):
    """A model that fails once on each case."""
    tries = Counter()

    def model(seen):
        tries[seen.prompt] += 1
        return fault(seen) if tries[seen.prompt] == 1 else seen.prompt

    return model


def reset(seen):
    seen.raw.transport.abort()
    return web.Response()


@pytest.mark.slow
def test_every_case_finishes_under_429s_and_500s(served, provider, numbers):
    chance = random.Random(0)

    def flaky(seen):
        draw = chance.random()
        return error(429) if draw < 0.2 else error(500) if draw < 0.25 else seen.prompt

    provider.models["m"] = flaky
    run = served.run(numbers(2000), "m@paid", graders=ek.Exact(), budget=1)
    assert (run.status, run.scores["passed"][0], run.cost) == ("completed", 2000, pytest.approx(2000 * 20e-6))
    assert len(run.requests) == len(provider.seen) > 2500


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda seen: error(503), "error"),
        (lambda seen: error(400, headers={"x-should-retry": "true"}), "error"),
        (lambda seen: web.Response(status=502, text="<html><h1>Bad gateway</h1></html>"), "error"),
        (lambda seen: web.Response(text="<html>Sign in to the network</html>"), "error"),
        (lambda seen: {"error": {"code": 502, "message": "upstream"}}, "error"),
        (lambda seen: completion("half an ans", finish_reason="error"), "uncertain"),
        (lambda seen: completion("half an ans", finish_reason="insufficient_system_resource"), "uncertain"),
        (lambda seen: web.Response(text='{"choices": [{"mess'), "uncertain"),
        (lambda seen: {"choices": []}, "uncertain"),
        (reset, "uncertain"),
        (lambda seen: asyncio.sleep(60), "uncertain"),
    ],
)
def test_a_passing_fault_is_retried_and_counted_if_it_may_have_been_billed(lab, provider, numbers, fault, status):
    lab.add_endpoint("paid", provider.url, price=ek.Price(1, 2), timeout=1.5)
    provider.models["m"] = first_time(fault)
    run = lab.run(numbers(1), "m@paid", graders=ek.Exact(), budget=1)
    assert (run.requests["status"].tolist(), run.results["score"][0]) == ([status, "ok"], 1)
    assert run.cost == pytest.approx(20e-6 + (status == "uncertain") * run.estimate.worst_case)


def test_retries_that_may_be_billed_stay_inside_the_budget(served, provider, numbers):
    provider.models["m"] = reset
    run = served.run(numbers(10), "m@paid", graders=ek.Exact(), budget=0.1)
    assert run.status == "stopped" and len(provider.seen) * 4096 * 2e-6 <= run.cost <= 0.1


@pytest.mark.parametrize(
    "busy",
    [
        lambda seen: error(429, headers={"Retry-After": "0.6"}),
        lambda seen: error(429, headers={"retry-after-ms": "600", "Retry-After": "0"}),
        lambda seen: error(503, headers={"Retry-After": formatdate(time.time() + 1.9, usegmt=True)}),
        lambda seen: web.json_response([{"error": {"code": 429, "details": [{"retryDelay": "0.6s"}]}}], status=429),
    ],
)
def test_wait_hints_are_obeyed(served, provider, numbers, busy):
    provider.models["m"] = first_time(busy)
    refused, answered = served.run(numbers(1), "m@free", graders=ek.Exact()).requests["started_at"]
    assert (answered - refused).total_seconds() >= 0.6


def test_a_server_that_is_loading_its_model_is_waited_for(served, provider, numbers):
    loading = {"headers": {"retry-after-ms": "1"}, "type": "unavailable_error"}
    provider.models["m"] = lambda seen: error(503, "Loading model", **loading) if len(provider.seen) < 40 else "0"
    assert served.run(numbers(1), "m@free", graders=ek.Exact()).scores["passed"][0] == 1


def test_a_wait_is_shown_and_does_not_hold_up_a_cancel(served, provider, numbers):
    provider.models["m"] = lambda seen: error(429, headers={"Retry-After": "200"})
    run = served.run(numbers(2), "m@free", graders=ek.Exact(), wait=False)
    while "2 waiting" not in run.progress.text():
        time.sleep(0.01)
    assert set(run.cancel(grace=600).results["status"]) == {"not_run"}


def test_concurrency_adapts_to_a_limit(served, provider, numbers):
    busy = 0

    async def four_at_once(seen):
        nonlocal busy
        if busy == 4:
            return error(429, headers={"retry-after-ms": "5"})
        busy += 1
        await asyncio.sleep(0.01)
        busy -= 1
        return seen.prompt

    provider.models["m"] = four_at_once
    assert served.run(numbers(400), "m@free", graders=ek.Exact(), concurrency=64).scores["passed"][0] == 400
    assert len(provider.seen) < 800


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 4100}])
def test_an_endpoints_stated_rate_is_kept(lab, provider, numbers, limit):
    lab.add_endpoint("slow", provider.url, price=0, **limit)
    run = lab.run(numbers(11), "echo@slow", graders=ek.Exact())
    assert (run.requests["started_at"].max() - run.started_at).total_seconds() >= 0.5


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda seen: error(401, "Incorrect API key"), "Incorrect API key"),
        (lambda seen: error(404, "No such model"), "No such model"),
        (
            lambda seen: web.json_response([{"error": {"message": "bad", "status": "API_KEY_INVALID"}}], status=400),
            "bad",
        ),
        (lambda seen: error(400, "temperature is not supported"), "temperature"),
        (lambda seen: error(500, "on fire", headers={"Retry-After": "0"}), "on fire"),
        (lambda seen: web.Response(status=307, headers={"Location": "/elsewhere"}), "307"),
    ],
)
def test_a_fatal_fault_ends_one_candidate_with_one_message(served, provider, numbers, fault, words):
    provider.models["m"] = fault
    run = served.run(numbers(500), ["m@free", "echo@free"], graders=ek.Exact())
    assert run.status == "failed" and run.stop_reason.count(words) == 1
    assert len(provider.asked("m")) < 320 and run.scores["passed"].tolist() == [0, 500]
    provider.models["m"] = provider.models["echo"]
    assert (served.resume(run).status, run.stop_reason, run.scores["passed"][0]) == ("completed", None, 500)


def test_a_dead_endpoint_ends_its_candidate(lab, numbers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        lab.add_endpoint("dead", f"http://127.0.0.1:{unused.getsockname()[1]}/v1", price=ek.Price(1, 1))
        run = lab.run(numbers(500), "m@dead", graders=ek.Exact(), budget=1)
    assert (
        (run.status, run.cost) == ("failed", 0) and "cannot be reached" in run.stop_reason and len(run.requests) < 200
    )


def test_many_bad_cases_do_not_end_a_model_that_answers_others(served, provider, numbers):
    provider.models["m"] = lambda seen: (
        seen.prompt if int(seen.prompt) % 2 else error(500, headers={"Retry-After": "0.01"})
    )
    run = served.run(numbers(200), "m@free", graders=ek.Exact())
    assert (run.status, run.scores["errors"][0]) == ("completed", 100)


@pytest.mark.parametrize(
    "broke",
    [
        lambda seen: error(429, "You exceeded your quota", code="insufficient_quota"),
        lambda seen: error(429, details={"error_code": "enforced_spend_limit_reached"}),
        lambda seen: error(429, details=[{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]),
        lambda seen: error(400, "Your credit balance is too low"),
        lambda seen: error(402),
        lambda seen: {"error": {"code": 402, "message": "Insufficient credits"}},
    ],
)
def test_exhausted_credit_stops_the_run_resumably(served, provider, numbers, broke):
    provider.models["m"] = broke
    run = served.run(numbers(100), ["m@free", "echo@free"], graders=ek.Exact())
    assert run.status == "stopped" and "credit" in run.stop_reason and len(provider.seen) <= 32
    assert set(run.results["status"]) == {"not_run"}
    provider.models["m"] = provider.models["echo"]
    assert served.resume(run).scores["passed"].tolist() == [100, 100]


def test_an_oversized_reply_is_an_error_and_is_not_bought_again(served, provider, numbers):
    provider.models["m"] = lambda seen: "x" * 40_000_000
    run = served.run(numbers(1), "m@free", graders=ek.Exact())
    assert "32 MiB" in run.results["reason"][0] and len(provider.seen) == 1


@pytest.mark.parametrize("text", ["My phone is out of credit", "It says invalid model number"])
def test_a_case_quoted_in_an_error_is_not_taken_for_the_fault(served, provider, text):
    refusal = {"detail": [{"msg": "String too long", "input": text}]}
    provider.models["m"] = lambda seen: web.json_response(refusal, status=422) if seen.prompt == text else "ok"
    cases = served.add_dataset("cases", [{"input": each, "expected": "ok"} for each in (text, *"abcdefgh")])
    run = served.run(cases, "m@free", graders=ek.Exact(), concurrency=1)
    assert (run.status, run.scores["errors"][0], run.scores["passed"][0]) == ("completed", 1, 8)


def test_cases_that_are_always_refused_do_not_end_a_resumed_run(served, provider, numbers):
    provider.models["m"] = lambda seen: error(400) if int(seen.prompt) % 5 == 0 else seen.prompt
    candidate = ek.Candidate("m@paid", max_tokens=5)
    run = served.run(numbers(400), candidate, graders=ek.Exact(), budget=0.004, concurrency=1)
    assert run.status == "stopped" and run.scores["errors"][0] > 20
    for again in (
        served.resume(run, budget=1),
        served.run("numbers", candidate, graders=ek.Exact(), budget=1, reuse=run),
    ):
        assert (again.status, again.scores["passed"][0]) == ("completed", 320)
