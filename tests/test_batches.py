"""Cheaper replies: batches, which are inside the cap and never paid for twice, and prompt caching."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import pandas as pd
import pytest
from batch_provider import EXPIRES, Batch, BatchProvider, Refusal
from provider import Says, completion, error

import evalkit as ek
from evalkit.cli import main
from evalkit.gateway import batch_apis, batches, endpoints

MODELS = {"openai": "gpt-5.6-terra", "responses": "gpt-5.6-terra", "anthropic": "claude-sonnet-5"}
REPLY = {"openai": 40e-6, "responses": 40e-6, "anthropic": 35e-6}  # 10 tokens in and 5 out, at $1 and $6 or $5
VERDICT = '{"reason": "fine", "score": 1}'
both = pytest.mark.parametrize("protocol", ["openai", "anthropic"])


@pytest.fixture
def provider():
    provider = BatchProvider()
    yield provider
    provider.close()


@pytest.fixture
def protocol():
    return "openai"


@pytest.fixture
def target(lab, provider, protocol, monkeypatch):
    """A listed model that echoes, or gives full marks when it is asked as a judge."""
    monkeypatch.setitem(endpoints._PROVIDERS, "127.0.0.1", "anthropic" if protocol == "anthropic" else "openai")
    monkeypatch.setattr(batches, "FIRST_WAIT_S", 0.005)
    monkeypatch.setattr(batches, "APPEARS_WITHIN_S", 0.02)
    lab.add_endpoint("there", provider.url, protocol=protocol)
    provider.models[MODELS[protocol]] = lambda seen: VERDICT if "Rubric:" in str(seen.body) else seen.prompt
    return f"{MODELS[protocol]}@there"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def held(lab, provider, dataset, target, graders=None):
    """A run in the background, once it is waiting for its batch."""
    provider.is_holding, steps = True, []
    provider.hook = steps.append
    run = lab.run(dataset, target, graders=graders or ek.Exact(), budget=1, batch=True, wait=False, progress=False)
    until(lambda: "polled" in steps)
    return run


@pytest.mark.parametrize("protocol", MODELS)
def test_candidates_and_judges_go_in_two_rounds_at_half_price(lab, provider, numbers, target, protocol):
    candidates = [target, ek.Candidate(target, name="warm", temperature=1)]
    graders = [ek.Judge(target, "Right."), ek.Exact(), ek.Judge(target, "Kind.", name="kind")]
    run = lab.run(numbers(5), candidates, graders=graders, budget=5, batch=True)
    assert (run.status, provider.sizes, provider.seen) == ("completed", [10, 20], [])
    assert list(run.scores["mean"]) == [1] * 6
    assert (run.spent, run.at_risk) == (pytest.approx(30 * REPLY[protocol]), 0)
    assert run.outputs["latency_s"].isna().all() and run.requests["latency_s"].isna().all()

    again = lab.run("numbers", candidates, graders=graders, budget=5, reuse=run)
    assert (again.cost, provider.seen) == (0, []) and again.outputs["latency_s"].isna().all()
    assert lab.run("numbers", candidates, graders=graders, budget=5).spent == pytest.approx(2 * run.spent)


def test_the_estimate_gives_both_prices_and_names_what_is_not_batched(lab, provider, numbers, target):
    terms = {"graders": ek.Judge(target, "Right."), "budget": 5}
    full, half = (lab.estimate(numbers(50), target, batch=batch, **terms) for batch in (False, True))
    assert (half.expected, half.worst_case) == pytest.approx((full.expected / 2, full.worst_case / 2))
    assert full.batch_saving == half.batch_saving == pytest.approx(half.expected)
    assert "in batches" in full.summary() and "without batches" in half.summary() and not half.unbatched

    def app(case, gateway):
        calls.append(case.case_id)
        return gateway.ask(target, case.input)

    calls, provider.models["gpt-5.3-codex"] = [], provider.models["echo"]
    mixed = ["gpt-5.3-codex@there", app]
    summary = lab.estimate(numbers(3), mixed, batch=True, **terms).summary()
    assert "full price for functions' own requests, gpt-5.3-codex@there" in summary
    run = lab.run("numbers", mixed, batch=True, **terms)
    assert (run.status, len(calls), len(provider.seen), provider.sizes) == ("completed", 3, 6, [6])
    with pytest.raises(ek.RunRefused, match="would save nothing"):
        lab.run("numbers", mixed, graders=ek.Exact(), budget=1, batch=True)


def test_a_batched_run_is_neither_cheaper_nor_passes_a_check_of_latency(lab, numbers, target, tmp_path):
    terms = {"graders": ek.Exact(), "budget": 5}
    runs = [lab.run(numbers(30), ek.Candidate(target, name="old"), **terms)]
    runs.append(lab.run("numbers", ek.Candidate(target, name="new", temperature=0), batch=True, **terms))
    assert lab.compare(runs, baseline="old", margin=-0.2)["new"].verdict == "tie"
    runs.append(lab.run("numbers", ek.Candidate(target, name="reused", temperature=0), reuse=runs[1], **terms))
    table = ek.read_results(ek.export(pd.concat(run.results for run in runs), tmp_path / "results.csv"))
    assert list(ek.compare(table, baseline="old", margin=-0.2).table["verdict"]) == ["tie", "tie"]
    for baseline, challenger in [("old", "new"), ("new", "old")]:
        with pytest.raises(ek.PromotionRefused, match="no case has it on both sides"):
            lab.promote(lab.compare(runs, baseline=baseline, margin=-0.2, latency=True), challenger, to="live")


def test_a_price_of_ones_own_is_halved(lab, provider, numbers, target):
    lab.add_endpoint("own", provider.url, price=ek.Price(input=1, output=2))
    assert lab.run(numbers(2), "echo@own", graders=ek.Exact(), budget=1, batch=True).spent == pytest.approx(20e-6)


def test_each_turn_of_a_tool_loop_is_a_round_and_no_tool_runs_twice(lab, provider, numbers, target):
    def look_up(number: str) -> str:
        """Finds a number."""
        calls.append(number)
        return number

    def model(seen):
        turns = sum(message["role"] == "tool" for message in seen.messages)
        return seen.prompt if turns == 2 else Says(calls=[("look_up", {"number": seen.prompt})])

    calls, provider.models[MODELS["openai"]] = [], model
    run = lab.run(numbers(3), ek.Candidate(target, tools=[look_up]), graders=ek.Exact(), budget=1, batch=True)
    assert (run.scores["mean"][0], provider.sizes, Counter(calls)) == (1, [3, 3, 3], dict.fromkeys("012", 2))


def test_a_pairwise_judge_waits_for_the_rival_in_its_batch(lab, provider, numbers, target):
    provider.models[MODELS["openai"]] = lambda seen: '{"winner": "tie"}' if "Rubric:" in seen.prompt else "other"
    judge = ek.Pairwise(target, "Better.", against=target)
    run = lab.run(numbers(3), [lambda case: case.input, target], graders=judge, budget=1, batch=True)
    assert (list(run.scores["errors"]), provider.sizes) == ([0, 0], [3, 6])


def test_a_committee_with_an_unreadable_verifier_ends_as_it_does_at_once(lab, provider, target):
    provider.models[MODELS["openai"]] = lambda seen: "no verdict"
    cases = lab.add_dataset("rules", [{"input": "Write.", "rules": ["Be brief."]}])
    committee = ek.Committee([target, target], chair=target, verifier=target)
    for batch in (False, True):
        lab.run(cases, committee, graders=ek.Contains("x"), budget=5, batch=batch)
    assert len(provider.batched) == len(provider.seen)


@both
@pytest.mark.parametrize(("cases", "budget"), [(100, 0.3), (20, 0.03)], ids=["a-dozen-worst-cases", "one"])
def test_what_the_budget_cannot_cover_waits_for_a_later_batch(lab, provider, numbers, target, cases, budget):
    costs = []
    provider.hook = lambda step: costs.append(lab.get_run(1).cost) if step == "created" else None
    run = lab.run(numbers(cases), target, graders=ek.Exact(), budget=budget, batch=True)
    assert run.status == "completed" and 0.9 * budget < max(costs) <= budget
    assert sum(provider.sizes) == cases and len(provider.sizes) == 2  # the limit gives way once replies prove short


def test_the_cap_holds_when_every_reply_is_as_long_as_allowed(lab, provider, numbers, target):
    provider.models[MODELS["openai"]] = lambda seen: Says("0", cut_off=True, output_tokens=seen.limit)
    run = lab.run(numbers(20), target, graders=ek.Exact(), budget=0.1, batch=True)
    billed = sum(10 + 6 * seen.limit for seen in provider.batched) / 1e6
    assert run.status == "stopped" and "budget" in run.stop_reason
    assert run.spent == pytest.approx(billed) and 0.07 < billed <= 0.1


@both
def test_expired_and_failed_requests_are_asked_again(lab, provider, numbers, target, protocol):
    fates = {"0": [EXPIRES], "1": [Refusal(500), EXPIRES], "2": [Refusal(400)], "3": [Refusal(500)] * 3}
    provider.models[MODELS[protocol]] = lambda seen: fates[seen.prompt].pop() if fates.get(seen.prompt) else seen.prompt
    run = lab.run(numbers(5), target, graders=ek.Exact(), budget=1, batch=True)
    assert (provider.sizes, run.scores["scored"][0], run.scores["errors"][0]) == ([5, 3, 2], 3, 2)
    assert lab.resume(run).scores["scored"][0] == 5 and provider.sizes[3:] == [2]
    assert run.cost == pytest.approx(5 * REPLY[protocol])


@both
@pytest.mark.parametrize(("limit", "value"), [("most_requests", 2), ("most_bytes", 560)])
def test_batches_keep_within_the_providers_limits(lab, provider, numbers, target, monkeypatch, limit, value):
    for api in (batch_apis.OpenAiBatches, batch_apis.AnthropicBatches):
        monkeypatch.setattr(api, limit, value)
    assert lab.run(numbers(5), target, graders=ek.Exact(), budget=1, batch=True).scores["scored"][0] == 5
    assert provider.sizes == [2, 2, 1]


def test_a_judge_that_refuses_schemas_is_asked_without(lab, provider, numbers, target):
    refusal = Refusal(400, "'response_format' of type 'json_schema' is not supported with this model.")
    provider.models[MODELS["openai"]] = lambda seen: refusal if "response_format" in seen.body else VERDICT
    run = lab.run(numbers(2), lambda case: case.input, graders=ek.Judge(target, "Right."), budget=1, batch=True)
    assert (run.scores["mean"][0], provider.sizes) == (1, [2, 2])


def test_a_reply_that_a_lowered_limit_cut_is_asked_again(lab, provider, numbers, target):
    def model(seen):
        is_long = seen.prompt == "0"
        return Says(
            seen.prompt, cut_off=is_long and seen.limit < 600, output_tokens=min(seen.limit, 600) if is_long else 5
        )

    provider.models[MODELS["openai"]] = model
    run = lab.run(numbers(4), target, graders=ek.Exact(), budget=0.03, batch=True)
    assert (run.scores["scored"][0], run.scores["cut_off"][0], provider.sizes) == (4, 0, [4, 1])


def test_a_batch_too_large_for_the_queue_is_halved(lab, provider, numbers, target):
    provider.queue_limit = 2
    assert lab.run(numbers(16), target, graders=ek.Exact(), budget=1, batch=True).scores["scored"][0] == 16
    assert provider.sizes == [16, 8, 4, *[2] * 8]


@both
def test_a_stopped_run_leaves_its_batch_at_risk_and_resuming_collects_it(lab, provider, numbers, target, protocol):
    run = held(lab, provider, numbers(4), target)
    assert run.progress.note == "waiting for a batch of 4 requests"
    assert "batch_0" in run.cancel().stop_reason and set(run.requests["status"]) == {"batched"}
    assert (run.spent, run.at_risk) == (0, pytest.approx(run.estimate.worst_case))
    with pytest.raises(ek.RunRefused, match="Resume it first"):
        lab.run("numbers", target, graders=ek.Exact(), budget=1, reuse=run)

    provider.is_holding, provider.hook = False, lambda step: error(401, "wrong key")
    assert lab.resume(run).status == "failed" and run.at_risk > 0
    faults = [error(503), error(429)]
    provider.hook = lambda step: faults.pop() if faults else None
    assert ek.Lab(lab.path).resume(run.id).status == "completed"
    assert (provider.sizes, run.spent, run.at_risk) == ([4], pytest.approx(4 * REPLY[protocol]), 0)


def test_a_new_run_does_not_buy_an_open_batch_again(lab, provider, numbers, target):
    run, terms = held(lab, provider, numbers(4), target).cancel(), {"graders": ek.Contains("1"), "budget": 1}
    provider.is_holding = False
    for options in ({"batch": True}, {"batch": True, "name": "second"}, {}):
        with pytest.raises(ek.RunRefused, match=r"lab.resume\(1\)"):
            lab.run("numbers", target, **options, **terms)
    for dataset, candidate in [("numbers", ek.Candidate(target, name="renamed")), (numbers(5, "more"), target)]:
        with pytest.raises(ek.RunRefused, match="a batch to collect"):
            lab.run(dataset, candidate, batch=True, **terms)
    lab.run("numbers", ek.Candidate(target, temperature=1), batch=True, **terms)
    lab.run(lab.add_dataset("others", text="a\ta\nb\tb\nc\tc"), target, batch=True, **terms)
    lab.delete_run(run, confirm="delete")
    lab.run("numbers", target, batch=True, **terms)
    assert provider.sizes == [4, 4, 3, 4] and set(lab.requests["status"]) == {"uncertain", "ok"}


def test_an_open_batch_does_not_raise_a_lowered_budget(lab, provider, numbers, target):
    run = held(lab, provider, numbers(4), target, graders=ek.Judge(target, "Right.")).cancel()
    provider.is_holding = False
    lab.resume(run, budget=0.0002)
    lab.resume(run)
    assert (run.status, run.budget, provider.sizes) == ("stopped", 0.0002, [4])


def test_judges_are_measured_in_batches(lab, provider, target):
    lab.add_gold("gold", [{"id": n, "input": "Say.", "output": str(n), "score": n % 2} for n in range(4)])
    judge, provider.is_holding = ek.Judge(target, "Right."), True
    run = lab.meta_evaluate("gold", judge, budget=1, batch=True, wait=False, progress=False)
    until(lambda: provider.batches)
    with pytest.raises(ek.RunRefused, match="Resume it first"):
        lab.meta_evaluate("gold", judge, budget=1, batch=True)
    provider.is_holding = False
    assert (run.wait().spent, provider.sizes, provider.seen) == (pytest.approx(4 * REPLY["openai"]), [4], [])


@both
def test_a_batch_cancelled_at_the_provider_is_not_sent_again_unasked(lab, provider, numbers, target):
    run = held(lab, provider, numbers(2), target).cancel()
    batch = provider.batches["batch_0"]
    provider.end(batch, dict.fromkeys(batch.bodies, EXPIRES), "cancelled")
    provider.is_holding = False
    assert "cancelled at the provider" in lab.resume(run).stop_reason and (run.cost, provider.sizes) == (0, [2])
    assert lab.resume(run).status == "completed"


@both
def test_a_key_that_a_batch_echoes_is_not_stored(lab, provider, numbers, target, protocol, monkeypatch):
    key = "sk-a/long-secret"
    monkeypatch.setenv("BATCH_KEY", key)
    lab.add_endpoint("keyed", provider.url, protocol=protocol, api_key_env="BATCH_KEY")
    replies = {"0": f"Your key is {key}", "1": Refusal(400, f"Not with {key}")}
    provider.models[MODELS[protocol]] = lambda seen: replies[seen.prompt]
    run = lab.run(numbers(2), f"{MODELS[protocol]}@keyed", graders=ek.Exact(), budget=1, batch=True)
    stored = run.requests.to_csv() + run.outputs.to_csv()
    assert "Your key is [key]" in stored and "Not with [key]" in stored and "long-secret" not in stored


def test_a_batch_that_is_no_longer_kept_stays_at_risk_and_is_asked_again(lab, provider, numbers, target, monkeypatch):
    run = held(lab, provider, numbers(2), target).cancel()
    provider.batches.clear()
    provider.is_holding, at_risk = False, run.at_risk
    assert lab.resume(run).status == "failed" and not provider.batches
    monkeypatch.setattr(batches, "_KEPT_S", 0)
    assert lab.resume(run).status == "completed" and run.at_risk == pytest.approx(at_risk)


@both
@pytest.mark.parametrize(("step", "status"), [("creating", 500), ("creating", 429), ("created", 502)])
def test_a_failed_submission_makes_one_batch(lab, provider, numbers, target, step, status):
    faults = [error(status)]
    provider.hook = lambda now: faults.pop() if now == step and faults else None
    run = lab.run(numbers(3), target, graders=ek.Exact(), budget=1, batch=True)
    assert (run.scores["scored"][0], provider.sizes, run.at_risk) == (3, [3], 0)


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_batch_ends_the_run_at_no_cost(lab, provider, numbers, target, status):
    provider.hook = lambda step: error(status) if step == "creating" else None
    run = lab.run(numbers(3), target, graders=ek.Exact(), budget=1, batch=True)
    assert (run.status, run.cost, provider.seen) == ("failed", 0, [])


KILLED = """
import os, sys
import evalkit as ek
from evalkit.gateway import batches, endpoints
folder, target, endpoints._PROVIDERS["127.0.0.1"] = sys.argv[1:]
batches.FIRST_WAIT_S, batches.APPEARS_WITHIN_S = 0.005, 0.02
import evalkit.api.lab, evalkit.gateway.batch_apis
endpoints.listed_price(sys.argv[3], "any")
for _ in sys.stdin:  # forking saves the imports
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        sys.stdin.readline()
        ek.Lab(folder).run("numbers", target, graders=ek.Judge(target, "Right."), budget=1, batch=True, name="killed")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@both
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_kill_at_any_step_pays_for_nothing_twice(lab, provider, numbers, target, protocol):
    def kill(child, step, now):
        if now != step:
            return None
        os.kill(child, signal.SIGKILL)
        return error(500)

    numbers(3)
    command = [sys.executable, "-c", KILLED, str(lab.path), target, protocol]
    steps = ["creating", "created", "listed", "polled", "downloaded", "created", "downloaded"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as parent:
        for step in ["uploaded", *steps] if protocol == "openai" else steps:
            print(file=parent.stdin)
            provider.hook = partial(kill, int(parent.stdout.readline()), step)
            print(file=parent.stdin)
            assert int(parent.stdout.readline()) == -signal.SIGKILL
            assert lab.get_run("killed").at_risk > 0
            for _ in range(2):  # someone else's, of the same size
                id = f"batch_{len(provider.batches)}"
                path = "/v1/messages" if protocol == "anthropic" else "/v1/chat/completions"
                provider.batches[id] = Batch(id, path, {f"other-{at}": {"model": "other"} for at in range(3)})
    provider.hook = lambda step: None
    run = lab.resume("killed")
    ours = [batch for batch in provider.batches.values() if "other-0" not in batch.bodies]
    assert (run.scores["scored"][0], len(ours), len(provider.batched)) == (3, 2, 6)
    assert (run.spent, run.at_risk) == (pytest.approx(6 * REPLY[protocol]), 0)


def test_the_command_takes_it(lab, provider, numbers, target):
    numbers(2)
    words = f"run start --dataset numbers --candidate {target} --grader exact --budget 1 --batch --yes"
    assert main([*words.split(), "--lab", str(lab.path)]) == 0 and provider.sizes == [2]


def test_the_launcher_offers_it(lab, provider, numbers, target):
    run_form, runs = pytest.importorskip("evalkit.widgets.run_form"), []
    form = run_form.RunForm(lab, lambda run, *_: runs.append(run))
    form.enter(numbers(2))
    form._targets.value, form._graders.value, form._budget.value, form._batch.value = target, ["Exact"], "1", True
    form._estimate_button.click()
    assert "without batches" in form.outcome.value
    form._start_button.click()
    assert runs[0].wait().status == "completed" and provider.sizes == [2]


def test_the_stand_in_is_what_the_sdks_expect(provider):
    openai, anthropic = pytest.importorskip("openai"), pytest.importorskip("anthropic")
    provider.models["some"] = lambda seen: {"late": EXPIRES, "bad": Refusal(400)}.get(seen.prompt, seen.prompt)
    words, strict = ["hello", "late", "bad"], {"api_key": "none", "_strict_response_validation": True}
    bodies = {w: {"model": "some", "max_tokens": 9, "messages": [{"role": "user", "content": w}]} for w in words}

    with anthropic.Anthropic(base_url=provider.url.removesuffix("/v1"), **strict) as client:
        api = client.messages.batches
        made = [api.create(requests=[{"custom_id": w, "params": bodies[w]} for w in words]).id for _ in words]
        assert [batch.id for batch in api.list()] == made[::-1]
        results = {line.custom_id: line.result for line in api.results(made[0])}
        assert (results["hello"].message.content[0].text, results["late"].type) == ("hello", "expired")
        assert results["bad"].error.error.type == "invalid_request_error"

    provider.batches.clear()
    with openai.OpenAI(base_url=provider.url, **strict) as client:
        url = "/v1/chat/completions"
        lines = "\n".join(json.dumps({"custom_id": w, "method": "POST", "url": url, "body": bodies[w]}) for w in words)
        file = client.files.create(file=("in.jsonl", lines.encode()), purpose="batch")
        for word in words:
            client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h", metadata={"a": word})
        assert [batch.metadata["a"] for batch in client.batches.list()] == words[::-1]
        ended = client.batches.retrieve("batch_0")
        assert ended.status == "expired" and len(client.files.content(ended.error_file_id).text.splitlines()) == 2
        assert json.loads(client.files.content(ended.output_file_id).text)["custom_id"] == "hello"


# Prompt caching, where a write costs extra

LONG = "Answer as the manual says. " * 100
MARKS = ("cache_control", "prompt_cache_breakpoint")


def cached(seen):
    """The texts that a request asks to have cached."""
    turns = seen.body.get("input") or seen.body["messages"]
    contents = [seen.body.get("system"), *(turn["content"] for turn in turns)]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    return [part["text"] for part in parts if part.keys() & MARKS]


@pytest.mark.parametrize("protocol", MODELS)
@pytest.mark.parametrize("batch", [False, True])
def test_a_shared_system_prompt_and_rubric_are_cached(lab, provider, numbers, target, protocol, batch):
    terms = {"graders": ek.Judge(target, LONG), "budget": 5, "concurrency": 1}
    run = lab.run(numbers(4), ek.Candidate(target, system=LONG), batch=batch, **terms)
    asked = provider.batched if batch else provider.seen
    marked = sorted(text for seen in asked for text in cached(seen))
    times = 4 if batch else 3  # one case alone cannot show that its opening is shared
    assert run.scores["mean"][0] == 1 and marked == [LONG] * times + [marked[-1]] * times
    assert marked[-1].endswith(f"Rubric: {LONG}\n\n")
    if protocol != "anthropic":
        assert all(seen.body["prompt_cache_options"] == {"mode": "explicit"} for seen in asked)
    assert lab.run("numbers", ek.Candidate(target, system=LONG), reuse=run, **terms).cost == 0


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
@pytest.mark.parametrize("batch", [False, True])
def test_nothing_is_written_that_no_other_case_would_read(lab, provider, numbers, target, batch):
    candidate = ek.Candidate(target, system="{input} " + LONG)
    lab.run(numbers(3), candidate, graders=ek.Exact(), repeats=2, budget=5, batch=batch)
    assert [cached(seen) for seen in provider.seen + provider.batched] == [[]] * 6


def test_one_request_of_a_wave_pays_for_the_write(lab, provider, numbers, target):
    async def model(seen):
        while len(provider.seen) < 8:
            await asyncio.sleep(0.001)
        return seen.prompt

    provider.models[MODELS["openai"]] = model
    lab.run(numbers(8), ek.Candidate(target, system=LONG), graders=ek.Exact(), budget=5)
    assert sum(len(cached(seen)) for seen in provider.seen) == 1


def test_older_models_and_users_own_settings_are_left_alone(lab, provider, numbers, target):
    provider.models["gpt-4o"] = provider.models["echo"]
    own = ek.Candidate(target, system=LONG, params={"prompt_cache_options": {"mode": "implicit"}})
    lab.run(numbers(3), [ek.Candidate("gpt-4o@there", system=LONG), own], graders=ek.Exact(), budget=5, concurrency=1)
    assert not any("explicit" in json.dumps(seen.body) for seen in provider.seen)


def test_the_worst_case_allows_for_the_write_rate(lab, provider, numbers, target):
    def model(seen):
        body = completion("0", input_tokens=len(LONG), output_tokens=1)
        body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": len(LONG)}
        return body

    provider.models[MODELS["openai"]] = model
    run = lab.run(numbers(1), ek.Candidate(target, system=LONG, max_tokens=1), graders=ek.Exact(), budget=5)
    assert run.spent == pytest.approx((2.5 * len(LONG) + 12) / 1e6) and run.spent <= run.estimate.worst_case
