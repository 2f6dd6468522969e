"""The cap against the providers' own rules, and budgets that are smaller than one request's worst case."""

import asyncio
import threading
import time

import pytest
from provider import completion

import evalkit as ek
from evalkit.engine import execution
from evalkit.gateway import endpoints

DEAR = ek.Price(input=15, output=75)


@pytest.fixture
def dear(lab, provider):
    lab.add_endpoint("dear", provider.url, price=DEAR)
    return lab


def writes(tokens):
    """A model whose whole answer takes so many tokens, and which keeps to its limit."""

    async def model(seen):
        await asyncio.sleep(0.005)
        wanted = tokens(seen) if callable(tokens) else tokens
        body = completion(seen.prompt, output_tokens=min(wanted, seen.limit))
        body["choices"][0]["finish_reason"] = "length" if wanted > seen.limit else "stop"
        return body

    return model


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(("obeys", "dollars"), [(True, 2.5 + 10), (False, 4.25 + 17)])
def test_openai_is_asked_for_its_default_tier_and_priced_by_its_reply(
    lab, provider, numbers, monkeypatch, obeys, dollars
):
    monkeypatch.setitem(endpoints._PROVIDERS, "127.0.0.1", "openai")
    lab.add_endpoint("there", provider.url)
    provider.models["gpt-4o"] = lambda seen: (
        completion("0", input_tokens=100, output_tokens=100)
        | {"service_tier": seen.body.get("service_tier", "priority") if obeys else "priority"}
    )
    assert lab.run(numbers(1), "gpt-4o@there", graders=ek.Exact(), budget=1).spent == pytest.approx(dollars / 1e4)


@pytest.mark.parametrize("price", [None, ek.Price(5, 25)], ids=["listed", "own"])
@pytest.mark.parametrize(
    ("params", "usage", "per_input", "per_output"),
    [
        ({"speed": "fast"}, {"speed": "fast"}, 10, 50),
        ({"speed": "fast"}, {"speed": "standard"}, 5, 25),
        ({"inference_geo": "us"}, {"inference_geo": "us"}, 5.5, 27.5),
        (None, {"inference_geo": "us"}, 5.5, 27.5),
        (None, {"inference_geo": "global"}, 5, 25),
        (
            {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
            {"input_tokens": 0, "cache_creation_input_tokens": 100},
            10,
            25,
        ),
    ],
)
def test_anthropics_dearer_rates_are_set_aside_and_charged(
    lab, provider, numbers, monkeypatch, price, params, usage, per_input, per_output
):
    monkeypatch.setitem(endpoints._PROVIDERS, "127.0.0.1", "anthropic")
    lab.add_endpoint("there", provider.url, protocol="anthropic", price=price)
    provider.models["claude-opus-5"] = lambda seen: {
        "content": [{"type": "text", "text": "0"}],
        "usage": {"input_tokens": 100, "output_tokens": 1000} | usage,
    }
    candidate = ek.Candidate("claude-opus-5@there", max_tokens=1000, params=params)
    run = lab.run(numbers(20), candidate, graders=ek.Exact(), budget=0.26)
    billed = len(provider.seen) * (100 * per_input + 1000 * per_output) / 1e6
    assert run.spent == pytest.approx(billed) and 0.2 < billed <= 0.26


@pytest.mark.parametrize(
    "params",
    [
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tools": [{"google_search": {}}]},
        {"mcp_servers": [{"name": "docs"}]},
        {"enable_search": True},
        {"venice_parameters": {"enable_web_search": "auto"}},
    ],
)
def test_what_has_no_bound_is_refused_unless_it_is_free(served, provider, numbers, params):
    def app(case, gateway):
        return gateway.ask("echo@paid", case.input, params=params)

    with pytest.raises(ek.RunRefused, match="no budget can bound"):
        served.run(numbers(1), ek.Candidate("echo@paid", params=params), graders=ek.Exact(), budget=1)
    assert "no budget can bound" in served.run("numbers", app, graders=ek.Exact(), budget=1).results["reason"][0]
    assert not provider.seen
    assert served.run("numbers", ek.Candidate("echo@free", params=params), graders=ek.Exact()).scores["mean"][0] == 1


def test_a_model_that_searches_is_refused_and_search_that_is_off_is_not(served, numbers):
    terms = {"dataset": numbers(1), "graders": ek.Exact()}
    for model in ["m:online", "gpt-4o-search-preview", "o3-deep-research", "sonar-pro", "grok-4.20-multi-agent"]:
        with pytest.raises(ek.RunRefused, match="no budget can bound"):
            served.estimate(candidates=f"{model}@paid", **terms)
    off = {"enable_search": False, "venice_parameters": {"enable_web_search": "off"}}
    assert served.estimate(candidates=ek.Candidate("nousresearch/hermes@paid", params=off), **terms).worst_case < 0.01


def test_the_first_wave_is_held_back_from_a_server_that_may_ignore_the_limit(served, provider, numbers):
    async def unlimited(seen):
        await asyncio.sleep(0.02)
        return completion("0", output_tokens=2000)

    provider.models["m"] = unlimited
    run = served.run(numbers(100), ek.Candidate("m@paid", max_tokens=10), graders=ek.Exact(), budget=0.01)
    assert 0 < run.spent == pytest.approx(provider.billed(ek.Price(1, 2))) and run.spent <= 0.01


def test_a_request_that_cannot_be_written_costs_nothing(lab, provider, numbers):
    lab.add_endpoint("router", provider.url, protocol="openrouter", price=DEAR)
    run = lab.run(numbers(3), ek.Candidate("echo@router", params={"provider": "x"}), graders=ek.Exact(), budget=1)
    assert run.cost == 0 and not provider.seen
    assert set(run.requests["status"]) == {"error"} and "was not sent" in run.results["reason"][0]


@pytest.mark.parametrize("insists", [False, True])
def test_a_stop_waits_for_paid_replies_unless_the_user_insists(served, provider, numbers, monkeypatch, insists):
    monkeypatch.setattr(execution, "GRACE_S", 0)
    released = threading.Event()

    async def held(seen):
        while not released.is_set():
            await asyncio.sleep(0.01)
        return seen.prompt

    provider.models["m"] = held
    run = served.run(numbers(4), "m@paid", graders=ek.Exact(), budget=1, wait=False, progress=False)
    until(lambda: provider.in_flight == 4)
    worst = pytest.approx(run.estimate.worst_case)
    assert (run.spent, run.at_risk, run.progress.spent, run.progress.at_risk) == (0, worst, 0, worst)
    assert run.cancel(wait=False).wait(timeout=0.3).status == "running" and "4 paid requests" in run.progress.note
    if insists:
        run.cancel(grace=0)
    released.set()
    run.wait()
    assert (run.spent, run.at_risk) == ((0, worst) if insists else (pytest.approx(0.00008), 0))
    assert ("at risk" in repr(run)) == ("at risk" in repr(served)) == insists
    assert served.runs[["spent", "at_risk"]].iloc[0].tolist() == [run.spent, run.at_risk]
    served.resume(run)
    assert (run.spent, run.cost) == (pytest.approx(0.00008), pytest.approx(run.spent + run.at_risk))


def test_a_budget_below_one_default_reply_runs_every_case_side_by_side(dear, provider, numbers):
    provider.models["m"] = writes(5)
    run = dear.run(numbers(60), "m@dear", graders=ek.Exact(), budget=0.25)
    assert run.status == "completed" and run.scores["passed"][0] == len(provider.seen) == 60
    assert provider.most_in_flight > 1
    assert dear.estimate("numbers", "m@dear", graders=ek.Exact(), budget=0.25).cases_affordable == 60
    provider.seen.clear()
    dear.run("numbers", "m@dear", graders=ek.Exact(), budget=100)
    assert {seen.limit for seen in provider.seen} == {4096}


@pytest.mark.parametrize("role", ["candidate", "judge"])
def test_a_reply_cut_by_a_lowered_limit_is_never_graded_and_is_asked_again(dear, provider, numbers, role):
    def verdict(seen):
        body = completion('{"score": 1}', output_tokens=min(2000, seen.limit))
        body["choices"][0]["finish_reason"] = "length" if seen.limit < 2000 else "stop"
        return body

    provider.models["m"] = verdict
    dear.add_endpoint("free", provider.url, price=0)
    candidate, grader = ("m@dear", ek.Regex("1")) if role == "candidate" else ("echo@free", ek.Judge("m@dear", "Good?"))
    run = dear.run(numbers(1), candidate, graders=grader, budget=0.1)
    assert (run.status, run.results["status"][0]) == ("stopped", "not_run") and 0.05 < run.spent <= 0.1
    assert dear.resume(run, budget=1).results["score"].tolist() == [1]


def test_a_rare_long_reply_is_asked_again_at_once(dear, provider, numbers):
    provider.models["m"] = writes(lambda seen: 400 if [seen.prompt] == [s.prompt for s in provider.seen[15:16]] else 5)
    run = dear.run(numbers(60), "m@dear", graders=ek.Exact(), budget=0.25)
    assert (run.scores["passed"][0], run.scores["cut_off"][0], len(provider.seen)) == (60, 0, 61)
    assert run.spent == pytest.approx(provider.billed(DEAR))


@pytest.mark.parametrize("max_tokens", [None, 1000, 4000])
@pytest.mark.parametrize("budget", [0.001, 0.1, 0.25])
def test_the_estimate_says_how_many_cases_the_run_then_does(dear, provider, numbers, max_tokens, budget):
    provider.models["m"] = lambda seen: completion("0", input_tokens=4, output_tokens=min(100, seen.limit))
    dear.run(numbers(1, "pilot"), "m@dear", graders=ek.Exact(), budget=1)
    run = dear.run(numbers(40), ek.Candidate("m@dear", max_tokens=max_tokens), graders=ek.Exact(), budget=budget)
    assert run.estimate.cases_affordable == pytest.approx(run.scores["scored"][0], abs=1)
    assert "does not cover the next request" in run.stop_reason and "likely to cover" in run.estimate.summary()


def test_the_estimate_leaves_out_outputs_and_verdicts_that_reuse_will_supply(served, provider, numbers):
    provider.models["judge"] = lambda seen: '{"score": 1}'
    first = served.run(numbers(30), "echo@paid", graders=ek.Judge("judge@paid", "Good?"), budget=1)
    numbers(35)
    for rubric, requests in [("Good?", 10), ("Kind?", 40)]:
        run = served.run("numbers", "echo@paid", graders=ek.Judge("judge@paid", rubric), budget=1, reuse=first)
        assert run.estimate.table["requests"].sum() == len(run.requests) == requests
