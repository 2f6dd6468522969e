"""Each provider's protocol. Requests, and the replies that stand in for theirs, are checked against the SDKs' types."""

import os
import ssl
import sys
from typing import Any

import anthropic.types
import openai.types.chat
import pytest
import trustme
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from provider import Provider, completion, error
from pydantic import TypeAdapter

import evalkit as ek
from evalkit.gateway import endpoints

PRICE = ek.Price(input=1, output=2, cached_input=0.1, cache_write=1.25)
TURNS = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user")]
LOW_EFFORT = {"output_config": {"effort": "low"}}
KEY = "sk-test-0123456789abcdef"


def valid(kind, body):
    """The SDKs' iterables are checked only as they are read, and unknown fields are dropped, so compare the whole."""

    def whole(value: Any):
        if isinstance(value, dict):
            return {name: whole(each) for name, each in value.items()}
        return value if isinstance(value, str | int | float | None) else [whole(each) for each in value]

    adapter = TypeAdapter(kind)
    return whole(adapter.validate_python(body)) == body


def message(*blocks, stop_reason="end_turn", **usage):
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": list(blocks)}
    body |= {"stop_reason": stop_reason, "usage": {"input_tokens": 10, "output_tokens": 5} | usage}
    anthropic.types.Message.model_validate(body)
    return body


@pytest.fixture
def ask(lab, provider, monkeypatch):
    """Sends one conversation to an endpoint of the stand-in, and gives the run."""
    monkeypatch.setenv("TEST_KEY", KEY)
    lab.add_dataset("chat", [{"input": TURNS, "expected": "ok"}])

    def run(reply, target="m@there", url=None, graders="exact", **endpoint):
        provider.models["m"] = reply if callable(reply) else lambda seen: reply
        lab.add_endpoint("there", url or provider.url, api_key_env="TEST_KEY", **{"price": PRICE} | endpoint)
        return lab.run("chat", target, graders=graders, budget=1)

    return run


def test_chat_completions(ask, provider):
    reply = completion("ok", input_tokens=1000, output_tokens=0)
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 800}
    openai.types.chat.ChatCompletion.model_validate(reply)
    assert ask(reply).cost == pytest.approx(0.00028)
    [seen] = provider.seen
    assert seen.body == {"model": "m", "messages": TURNS, "max_tokens": 4096}
    assert (seen.path, seen.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")

    ask(completion("ok"), graders=ek.Judge("m@there", "Good?", temperature=0))
    assert "response_format" in provider.seen[-1].body
    assert all(valid(CompletionCreateParamsNonStreaming, seen.body) for seen in provider.seen)


@pytest.mark.parametrize(
    ("usage", "millionths"),
    [
        ({"completion_tokens": 50, "total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}}, 200),
        ({"completion_tokens": 10, "total_tokens": 150}, 200),  # Gemini's thinking is in the total alone
        ({"completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 80}}, 102),
        ({"completion_tokens": 1, "prompt_tokens_details": None}, 102),
    ],
)
def test_tokens_are_counted_as_billed(ask, usage, millionths):
    assert ask(completion("ok") | {"usage": {"prompt_tokens": 100} | usage}).cost == pytest.approx(millionths / 1e6)


def test_anthropic_messages(ask, provider):
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        *({"type": "text", "text": text} for text in "ok"),
    ]
    reply = message(*blocks, input_tokens=100, cache_read_input_tokens=1000, cache_creation_input_tokens=40)
    run = ask(reply, protocol="anthropic", graders=["exact", ek.Judge("m@there", "Good?", params=LOW_EFFORT)])
    assert run.outputs[["output", "reasoning"]].to_numpy().tolist() == [["ok", "hm"]]
    assert run.outputs["cost"][0] == pytest.approx((100 + 100 + 50 + 10) / 1e6)
    asked, judged = provider.seen
    assert asked.body == {"model": "m", "messages": TURNS[1:], "system": "s", "max_tokens": 4096}
    assert (asked.path, asked.headers["x-api-key"], asked.headers["anthropic-version"]) == (
        "/v1/messages",
        KEY,
        "2023-06-01",
    )
    assert judged.body["output_config"].keys() == {"effort", "format"}
    assert valid(MessageCreateParamsNonStreaming, judged.body)
    assert valid(MessageCreateParamsNonStreaming, asked.body)
    assert ask(message(stop_reason="max_tokens"), protocol="anthropic").results["status"][0] == "truncated"
    assert ask(message(stop_reason="refusal"), protocol="anthropic").results["score"][0] == 0


def test_gemini_may_leave_out_the_message(ask):
    reply = completion("") | {"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
    assert ask(reply, protocol="gemini").results[["output", "score"]].to_numpy().tolist() == [["", 0]]


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.001, "cost_details": {"upstream_inference_cost": 0.002}}, 0.001),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.002}}, 0.003),
        ({"cost": None}, 20e-6),
    ],
)
def test_openrouter_pins_a_provider_and_reports_its_cost(ask, provider, usage, cost):
    reply = completion([{"type": "text", "text": "ok"}])
    reply["usage"] |= usage
    run = ask(reply, "m@there/deepinfra/turbo", protocol="openrouter")
    assert (run.cost, run.requests["endpoint"][0], run.results["score"][0]) == (
        pytest.approx(cost),
        "there/deepinfra/turbo",
        1,
    )
    assert provider.seen[0].body["provider"] == {
        "only": ["deepinfra/turbo"],
        "allow_fallbacks": False,
        "require_parameters": True,
        "max_price": {"prompt": "1", "completion": "2"},
    }


@pytest.mark.parametrize(
    ("tail", "path", "header"),
    [
        ("", "/openai/v1/chat/completions", "Authorization"),
        ("/openai/v1/", "/openai/v1/chat/completions", "Authorization"),
        ("?api-version=2026-01-01", "/openai/deployments/m/chat/completions?api-version=2026-01-01", "api-key"),
    ],
)
def test_azure(ask, provider, tail, path, header):
    ask("ok", url=provider.url.removesuffix("/v1") + tail, protocol="azure")
    [seen] = provider.seen
    assert (seen.path, seen.body["max_completion_tokens"]) == (path, 4096) and KEY in seen.headers[header]


@pytest.mark.parametrize(
    ("target", "variable"),
    [
        ("gpt-6-luna@openai", "OPENAI_API_KEY"),
        ("claude-haiku-5-5@anthropic", "ANTHROPIC_API_KEY"),
        ("gemini-3.5-flash@gemini", "GEMINI_API_KEY"),
        ("deepseek-v4-flash@deepseek", "DEEPSEEK_API_KEY"),
        ("mistral-small-latest@mistral", "MISTRAL_API_KEY"),
        ("grok-4.3@xai", "XAI_API_KEY"),
        ("anthropic/claude-haiku-4.5@openrouter/anthropic", "OPENROUTER_API_KEY"),
    ],
)
def test_well_known_providers_have_a_price_and_name_their_key(lab, numbers, target, variable):
    assert variable not in os.environ  # so nothing can be sent
    estimate = lab.estimate(numbers(10), target, graders=ek.Exact())
    assert 0 < estimate.expected < estimate.worst_case < (26 if "grok" in target else 1)
    with pytest.raises(ek.RunRefused, match=variable):
        lab.run("numbers", target, graders=ek.Exact(), budget=1)


def test_openai_gets_its_own_limit_field_and_its_price_for_long_prompts(ask, provider, monkeypatch):
    monkeypatch.setitem(endpoints._PROVIDERS, "127.0.0.1", "openai")
    for input_tokens, per_million in [(1000, 0.1), (300_000, 0.2)]:
        provider.models["gpt-6-luna"] = lambda seen, n=input_tokens: completion("ok", input_tokens=n, output_tokens=0)
        assert ask("", "gpt-6-luna@there", price=None).cost == pytest.approx(input_tokens * per_million / 1e6)
    fields = {"model", "messages", "max_completion_tokens", "service_tier", "prompt_cache_options"}
    assert provider.seen[0].body.keys() == fields


def test_deepseek_is_priced_at_its_dearest_hour(ask, provider, monkeypatch):
    monkeypatch.setitem(endpoints._PROVIDERS, "127.0.0.1", "deepseek")
    provider.models["deepseek-v4-pro"] = lambda seen: completion("ok", input_tokens=1000, output_tokens=1000)
    assert ask("", "deepseek-v4-pro@there", price=None).cost == pytest.approx((1.32 + 3.96) / 1000)


@pytest.mark.parametrize(("model", "window"), [("x-ai/grok-4.7", 500_000), ("grok-unlisted", 2_000_000)])
def test_the_cap_holds_though_grok_reasons_to_the_end_of_its_window(served, provider, numbers, model, window):
    provider.models[model] = lambda seen: completion("ok", output_tokens=window - 10 if len(provider.seen) > 12 else 5)
    budget = 3.5 * window * PRICE.output / 1e6
    run = served.run(numbers(60), ek.Candidate(f"{model}@paid", max_tokens=50), graders=ek.Exact(), budget=budget)
    assert run.status == "stopped" and budget / 2 < provider.billed(PRICE) <= budget


def test_a_grok_that_does_not_reason_keeps_to_its_limit(lab, numbers):
    off = ek.Candidate("grok-4.3@xai", params={"reasoning_effort": "none"})
    estimate = lab.estimate(numbers(1), [off, "grok-4-fast-non-reasoning@xai", "grok-3@xai"], graders=ek.Exact())
    assert estimate.worst_case < 0.1


def test_a_reasoning_model_behind_a_gateway_gets_the_limit_field_that_it_asks_for(served, provider, numbers):
    advice = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    provider.models["prod"] = lambda seen: error(400, advice) if "max_tokens" in seen.body else seen.prompt
    run = served.run(numbers(20), "prod@paid", graders=ek.Exact(), budget=1, concurrency=4)
    assert run.scores["passed"][0] == 20 and len(provider.seen) <= 24 and run.at_risk == 0
    assert {seen.limit for seen in provider.seen} == {4096}


def test_a_request_too_large_for_a_minutes_quota_is_tried_once(ask, provider):
    why = "Request too large for m in organization org-1 on tokens per min (TPM): Limit 30000, Requested 37313."
    run = ask(lambda seen: error(429, why, type="tokens", code="rate_limit_exceeded"))
    assert len(provider.seen) == 1 and "Limit 30000" in run.results["reason"][0]


def test_a_proxy_is_used_unless_the_host_is_exempt(ask, provider, monkeypatch):
    proxy = Provider()
    proxy.models["m"] = lambda seen: "from the proxy"
    try:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert ask("direct").outputs["output"][0] == "from the proxy"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask("direct").outputs["output"][0] == "direct"
    finally:
        proxy.close()


@pytest.mark.parametrize("store", ["variable", "system"])
def test_certificates_are_verified_against_the_usual_stores(ask, monkeypatch, tmp_path, store):
    if store == "system" and sys.platform != "linux":
        pytest.skip("the store is not a file")
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = Provider(context)
    secure.models["m"] = lambda seen: "ok"
    try:
        assert "certificate" in ask("", url=secure.url).stop_reason and not secure.seen
        if store == "system":
            paths = ssl.get_default_verify_paths()._replace(openssl_cafile=str(tmp_path / "ca.pem"))
            monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
        else:
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert ask("", url=secure.url).results["score"][0] == 1
    finally:
        secure.close()
