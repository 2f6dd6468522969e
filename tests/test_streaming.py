"""Long replies are streamed, and come out as whole ones do."""

import asyncio
import json
import socket

import anthropic
import openai
import pandas as pd
import pytest
from aiohttp import web
from provider import Says, completion, error
from wire import spoken

import evalkit as ek
from evalkit.gateway.bridge import streams

PRICE = ek.Price(input=1, output=2, cached_input=0.1)
LONG = 64_000
TEXT = "Zażółć 🌧\r\n\u2028data: rain"
RICH = Says(TEXT, [("weather", {"city": "Tromsø"}), ("weather", {"city": "Rome"})], thinking="Two cities.")
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
WRITERS = {"completions": streams.chat, "responses": streams.responses, "messages": streams.messages}
every_protocol = pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])


def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain."


def events(seen, says):
    """test_sdks.py has the official SDKs read what these writers write."""
    written = WRITERS[seen.path.rpartition("/")[2]](spoken(seen.path, says), seen.body)
    return [event + b"\n\n" for event in written.split(b"\n\n")[:-1]]


def data(*bodies):
    return [b"data: %s\n\n" % json.dumps(body).encode() for body in bodies]


def deltas(*pieces, finish_reason="stop"):
    last = {"choices": [{"delta": {}, "finish_reason": finish_reason}], "usage": completion("")["usage"]}
    return data(*({"choices": [{"index": 0, "delta": piece}]} for piece in pieces), last)


async def stream(seen, chunks, *, pause=0.0, then=None):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    await response.prepare(seen.raw)
    for chunk in chunks:
        await response.write(chunk)
        await asyncio.sleep(pause)
    if then == "break":
        seen.raw.transport.close()
    elif then == "hang":
        await asyncio.sleep(60)
    return response


def as_asked(says):
    return lambda seen: stream(seen, events(seen, says)) if seen.body.get("stream") else says


@pytest.fixture
def ask(lab, provider, numbers):
    def run(reply, protocol="openai", *, cases=1, timeout=600, max_tokens=LONG, **settings):
        provider.models["m"] = reply
        lab.add_endpoint("there", provider.url, protocol=protocol, price=PRICE, timeout=timeout)
        candidate = ek.Candidate("m@there", max_tokens=max_tokens, **settings)
        return lab.run(numbers(cases), candidate, graders=ek.Regex("."), budget=5, concurrency=1)

    return run


@every_protocol
@pytest.mark.parametrize("says", [Says(TEXT), RICH, Says("Ra", thinking="Hm.", cut_off=True)])
def test_a_streamed_reply_is_stored_and_priced_as_a_whole_one(ask, provider, protocol, says):
    def in_scraps(seen):
        written = b": hello\n\n" + b"".join(events(seen, says)).replace(b"\n", b"\r\n")
        return stream(seen, [written[at : at + 7] for at in range(0, len(written), 7)])

    streamed, ignored = ask(in_scraps, protocol, tools=[WEATHER]), ask(lambda seen: says, protocol, tools=[WEATHER])
    assert provider.seen[0].body["stream"] is True and streamed.cost == pytest.approx(20e-6)
    for table in ("outputs", "messages", "requests"):
        one, other = (getattr(run, table).select_dtypes(exclude="datetimetz") for run in (streamed, ignored))
        same = one.columns.difference(["latency_s", "run_id", "run"])
        pd.testing.assert_frame_equal(one[same], other[same])


@every_protocol
def test_a_streamed_turn_goes_back_as_it_came(ask, provider, protocol):
    for max_tokens in (LONG, None):
        turns = iter([RICH, Says("rain")])
        ask(lambda seen, turns=turns: as_asked(next(turns))(seen), protocol, tools=[weather], max_tokens=max_tokens)
    _, streamed, _, whole = (seen.body for seen in provider.seen)
    field = "input" if protocol == "responses" else "messages"
    assert streamed[field] == whole[field] and streamed["stream"] and "stream" not in whole


def call(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    "pieces",
    [
        [
            call("", "weather", index=0, id="a"),
            call('{"city"', "weather", index=1, id="b"),
            call('{"city": "Oslo"}', index=0),
            call(': "Rome"}', index=1),
        ],
        [call('{"city": "Oslo"}', "weather", id="a"), call('{"city": "Rome"}', "weather", id="b")],
        [call('{"city": "Oslo"}', "weather", id="a", index=0), call('{"city": "Rome"}', "weather", id="b", index=0)],
    ],
)
def test_parallel_calls_are_kept_apart(ask, provider, pieces):
    ask(lambda seen: stream(seen, deltas(*pieces, finish_reason="tool_calls")), tools=[weather], max_turns=2)
    made = provider.seen[1].messages[1]["tool_calls"]
    assert [json.loads(each["function"]["arguments"]) for each in made] == [{"city": "Oslo"}, {"city": "Rome"}]
    assert [(each["id"], each["function"]["name"]) for each in made] == [("a", "weather"), ("b", "weather")]


def test_mistrals_thinking_and_a_character_in_two_halves_are_joined(ask):
    thoughts = [[{"type": "thinking", "thinking": [{"type": "text", "text": text}]}] for text in ("Clo", "uds.")]
    pieces = [{"role": "assistant", "content": content} for content in ("", *thoughts, "rain \ud83c", "\udf27")]
    run = ask(lambda seen: stream(seen, deltas(*pieces)))
    assert run.outputs[["output", "reasoning"]].to_numpy().tolist() == [["rain 🌧", "Clouds."]]


def test_a_byte_order_mark_and_characters_split_between_chunks_lose_nothing(ask):
    written = b"".join(deltas({"content": "X"}, {"content": "!"})).replace(b"X", "ż🌧\u2028".encode())
    chunks = ["\ufeff".encode(), *(written[at : at + 3] for at in range(0, len(written), 3))]
    assert ask(lambda seen: stream(seen, chunks)).outputs["output"][0] == "ż🌧\u2028!"


def test_anthropics_counts_are_running_totals(ask):
    start = {"usage": {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 1}, "content": []}
    end = {"usage": {"input_tokens": None, "output_tokens": 50}, "delta": {"stop_reason": "max_tokens"}}
    block = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
    chunks = data(
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": '{"ci'}},
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    )
    run = ask(lambda seen: stream(seen, chunks, then="hang"), "anthropic", tools=[WEATHER])
    assert run.spent == pytest.approx(300e-6) and run.outputs["finish_reason"][0] == "max_tokens"


@every_protocol
@pytest.mark.parametrize("end", ["close", "break", "error"])
def test_a_broken_stream_is_at_risk_and_is_bought_twice_at_most(ask, provider, protocol, end):
    last = data({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}) if end == "error" else []
    run = ask(lambda seen: stream(seen, events(seen, Says("rain"))[:-3] + last, then=end), protocol)
    assert run.results["status"][0] == "request_error" and run.requests["status"].tolist() == ["uncertain"] * 2
    assert run.spent == 0 and run.at_risk == pytest.approx(2 * LONG * 2e-6, rel=0.01)


def test_a_refusal_before_any_output_is_free_and_is_tried_again(ask, provider):
    limited = data({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"})

    def reply(seen):
        sent = events(seen, Says("rain"))
        return stream(seen, sent[:2] + limited if len(provider.seen) < 3 else sent)

    run = ask(reply, "responses")
    assert (run.outputs["output"][0], run.at_risk, len(run.requests)) == ("rain", 0, 3)


def test_a_reply_that_breaks_off_after_its_last_word_is_kept(ask):
    run = ask(lambda seen: stream(seen, events(seen, Says("rain"))[:-2], then="break"))
    assert run.outputs["output"][0] == "rain" and run.requests["estimated"].tolist() == [True]


def test_the_timeout_is_for_silence_and_a_slow_model_is_streamed_whatever_its_limit(ask, provider):
    async def slow(seen):
        if not seen.body.get("stream"):
            await asyncio.sleep(60)
        return await stream(seen, deltas(*[{"content": "a"}] * 30), pause=0.05)

    assert ask(slow, timeout=1, max_tokens=None).outputs["output"][0] == "a" * 30


@pytest.mark.parametrize("pings", [0, 6000])
def test_a_stream_that_says_nothing_more_times_out(ask, pings):
    chunks = deltas({"content": "a"})[:1] + [b"event: ping\ndata: {}\n\n"] * pings
    run = ask(lambda seen: stream(seen, chunks, pause=0.01, then="hang"), timeout=0.1)
    assert "no reply in 0.1 s" in run.results["reason"][0] and len(run.requests) == 2


@pytest.mark.parametrize(("refused", "sent"), [("stream_options", 4), ("stream", 5)])
def test_a_server_that_refuses_a_field_is_asked_without_it(ask, provider, refused, sent):
    def reply(seen):
        if refused in seen.body:
            return error(422, "Extra inputs are not permitted")
        return stream(seen, deltas({"content": "rain"})) if "stream" in seen.body else "rain"

    run = ask(reply, cases=3)
    assert (run.scores["passed"][0], len(provider.seen), run.cost) == (3, sent, pytest.approx(60e-6))


def test_one_bad_request_does_not_end_streaming(ask, provider):
    run = ask(lambda seen: as_asked(Says("rain"))(seen) if len(provider.seen) == 4 else error(400, "too long"), cases=3)
    assert run.scores["passed"][0] == 1
    assert ["stream_options" in seen.body for seen in provider.seen] == [True, False, False, True, True]


def test_a_server_whose_streams_have_no_counts_is_asked_for_whole_replies(ask):
    def reply(seen):
        seen.body.pop("stream_options", None)
        return as_asked(Says("rain"))(seen)

    run = ask(reply, cases=3)
    assert run.scores["passed"][0] == 3 and run.requests["estimated"].tolist() == [True, False, False]


@every_protocol
def test_an_sdks_long_request_is_streamed_too(lab, provider, numbers, protocol):
    def app(case, gateway):
        asked = {"model": "m@there", "messages": case.input_messages, "max_tokens": 9000}
        if protocol == "anthropic":
            reply = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key).messages.create(**asked)
            return reply.content[1].text
        client = openai.OpenAI(base_url=gateway.url, api_key=gateway.key)
        if protocol == "responses":
            return client.responses.create(model="m@there", input="hi", max_output_tokens=9000).output_text
        reply = client.chat.completions.create(**asked)
        return openai.types.chat.ChatCompletion.model_validate(reply.to_dict()).choices[0].message.content

    provider.models["m"] = as_asked(RICH)
    lab.add_endpoint("there", provider.url, protocol=protocol, price=PRICE)
    run = lab.run(numbers(1), app, graders=ek.Regex("."), budget=1)
    assert run.outputs["output"][0] == TEXT and provider.seen[0].body["stream"]


def test_connections_are_kept_alive(ask, monkeypatch):
    kept, connect = [], socket.socket.connect

    def noting(self, address):
        kept.append(self.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", noting)
    ask(lambda seen: "rain")
    assert kept and all(kept)
