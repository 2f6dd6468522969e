"""Spend, by the provider's own count, never passes the budget."""

import asyncio

import pytest
from provider import completion

import evalkit as ek

PRICE = ek.Price(input=1, output=2)


async def longest(seen):
    """As dear as a reply can be: a token for each byte of the prompt, and every output token allowed."""
    await asyncio.sleep(0.05)
    return completion(
        '{"score": 1}' if "Rubric" in seen.prompt else "text",
        input_tokens=len(seen.prompt.encode()),
        output_tokens=seen.limit,
    )


@pytest.mark.parametrize("text", ["hello", "日本語のテキスト" * 60], ids=["short", "japanese"])
@pytest.mark.parametrize("grader", [ek.Regex("."), ek.Judge("m@paid", "Good?", max_tokens=100)], ids=["free", "judge"])
def test_the_budget_holds_and_is_used_with_64_in_flight(served, provider, text, grader):
    provider.models["m"] = longest
    served.add_dataset("cases", [{"input": text}] * 1000)
    run = served.run("cases", ek.Candidate("m@paid", max_tokens=200), graders=grader, budget=0.2, concurrency=64)
    assert 0.9 * 0.2 <= provider.billed(PRICE) <= 0.2
    assert run.cost == pytest.approx(provider.billed(PRICE))
    assert 32 < provider.most_in_flight <= 64
    assert run.status == "stopped" and "budget" in run.stop_reason
    assert set(run.results["status"]) == {"scored", "not_run"}
    served.resume(run, budget=0.3)
    assert 0.9 * 0.3 <= provider.billed(PRICE) <= 0.3


def test_a_stop_leaves_at_most_one_candidate_half_measured_and_says_so(served, provider, numbers, capsys):
    provider.models["m"] = longest
    candidates = [ek.Candidate("m@paid", name=name, max_tokens=500) for name in "abc"]
    not_run = served.run(numbers(50), candidates, graders=ek.Exact(), budget=0.075, progress=False).scores["not_run"]
    assert not_run[0] == 0 < not_run[1] < not_run[2] == 50
    assert "budget" in capsys.readouterr().err


def test_a_run_that_could_cost_needs_a_budget_and_a_known_price(served, provider, numbers):
    numbers(10)
    for candidate, grader in [("echo@paid", ek.Exact()), ("echo@free", ek.Judge("echo@paid", "Good?"))]:
        with pytest.raises(ek.RunRefused, match=r"no budget.*\$0\.\d+"):
            served.run("numbers", candidate, graders=grader)
    served.add_dataset("suite", [{"input": "a", "grader": {"type": "llm_judge", "model": "echo@paid", "rubric": "?"}}])
    with pytest.raises(ek.RunRefused, match="no budget"):
        served.run("suite", "echo@free")
    served.add_endpoint("unpriced", provider.url, price={"other": PRICE})
    for model in ("echo", "gpt-6-luna"):
        with pytest.raises(ek.RunRefused, match=r"price .* is unknown"):
            served.run("numbers", f"{model}@unpriced", graders=ek.Exact(), budget=1)
    for budget in (-1, float("nan"), float("inf"), "5"):
        with pytest.raises(ek.InputError, match="budget"):
            served.run("numbers", "echo@paid", graders=ek.Exact(), budget=budget)
    assert not provider.seen and served.runs.empty


def test_a_reply_without_usage_is_charged_at_its_reservation(served, provider, numbers):
    provider.models["m"] = lambda seen: completion("0") | {"usage": None}
    run = served.run(numbers(1), "m@paid", graders=ek.Exact(), budget=1)
    assert run.cost == pytest.approx(run.estimate.worst_case) and run.requests["estimated"].tolist() == [True]


def test_a_server_that_bills_past_the_limit_is_reserved_for_accordingly(served, provider, numbers):
    provider.models["m"] = lambda seen: completion("0", output_tokens=2000)
    served.run(numbers(500), ek.Candidate("m@paid", max_tokens=10), graders=ek.Exact(), budget=0.5)
    assert 0.45 < provider.billed(PRICE) <= 0.5
