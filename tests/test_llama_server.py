"""A real llama.cpp server. `python tasks.py test` installs it, if micromamba is on PATH."""

import shutil
from pathlib import Path
from typing import Literal

import anthropic
import openai
import pytest
from gguf_file import write_gguf
from servers import serving

import evalkit as ek
from evalkit.gateway import connection, streaming

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]

TARGET = "small@llama"
CANDIDATE = ek.Candidate(TARGET, max_tokens=8, temperature=0)
RUBRIC = "The answer names a city."


def stream_everything(monkeypatch):
    """Gives a list that gains an item for each stream that is read."""
    streams, read = [], connection.read_stream
    monkeypatch.setattr(streaming, "LONG_REPLY_TOKENS", 0)
    monkeypatch.setattr(connection, "read_stream", lambda *given: streams.append(given) or read(*given))
    return streams


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", folder / "small.gguf")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    """Yields as soon as it listens, so the first run meets the 503s that it gives while it loads."""
    with serving(
        ["llama-server", "-m", "small.gguf", "-c", "2048", "-t", "1"], folder, tries=6000, pause_s=0.01
    ) as url:
        yield url


@pytest.fixture
def capitals(lab, server):
    lab.add_endpoint("llama", server, price=ek.Price(1, 2))
    cases = [
        {"input": f"What is the capital of {country}?", "expected": city, "rules": [RUBRIC]}
        for country, city in [("France", "Paris"), ("Japan", "Tokyo")]
    ]
    return lab.add_dataset("capitals", cases)


def test_a_run_keeps_to_its_token_limit_and_pays_only_for_answers(lab, capitals):
    run = lab.run(capitals, CANDIDATE, graders=ek.Contains(), budget=0.01)
    answered = run.requests.query("status == 'ok'")
    assert run.results["status"].tolist() == ["scored"] * 2 and run.results["score"].tolist() == [1, 1]
    assert answered["output_tokens"].between(1, 8).all() and not answered["estimated"].any()
    assert run.cost == pytest.approx((answered["input_tokens"].sum() + 2 * answered["output_tokens"].sum()) / 1e6)
    assert run.cost <= run.estimate.worst_case


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
def test_a_streamed_reply_is_the_whole_one(lab, server, capitals, protocol, monkeypatch):
    def replies():
        run = lab.run(capitals, CANDIDATE, graders=ek.Contains(), budget=0.1, concurrency=1)
        counts = run.requests.query("status == 'ok'")[["input_tokens", "output_tokens", "cost", "estimated"]]
        return run.outputs[["output", "finish_reason"]].to_numpy().tolist(), counts.to_numpy().tolist()

    lab.add_endpoint("llama", server, protocol=protocol, price=ek.Price(1, 2))
    whole, streams = replies(), stream_everything(monkeypatch)
    assert replies() == whole and len(streams) == 2


def test_a_prompt_too_long_for_the_server_is_one_error(lab, capitals):
    cases = lab.add_dataset("long", text="word " * 3000 + "\tword\nSay hello.\thello")
    results = lab.run(cases, CANDIDATE, graders=ek.Contains(), budget=0.1).results
    assert results["status"].tolist() == ["request_error", "scored"] and "context size" in results["reason"][0]


def test_a_judge_answers_in_its_schema_and_a_cut_off_verdict_has_no_score(lab, capitals):
    whole = ek.Judge(TARGET, RUBRIC, max_tokens=200, temperature=0, name="whole")
    cut = ek.Judge(TARGET, RUBRIC, max_tokens=4, temperature=0, name="cut")
    results = lab.run(capitals, CANDIDATE, graders=[whole, cut], budget=0.1).results.set_index("grader")
    assert results.loc["whole", "score"].between(0, 1).all()
    assert set(results.loc["cut", "status"]) == {"unreadable"} and results.loc["cut", "score"].isna().all()
    assert results.loc["cut", "reason"].str.contains(r"cut off.*Reply: \{").all()


def test_rules_are_answered_in_their_schema(lab, capitals):
    run = lab.run(capitals, CANDIDATE, graders=ek.Rules(TARGET, max_tokens=80, temperature=0), budget=0.1)
    results = run.results
    # A tiny judge may repeat its verdicts until it is cut off.
    rambled = results["reason"].str.contains(r'cut off.*Reply: \{\s*"verdicts":\s*\[', na=False)
    assert results["status"].tolist() == ["unreadable" if each else "scored" for each in rambled]


def test_a_choice_is_one_of_its_options(lab, capitals):
    topics = {"billing": "payments", "delivery": "parcels", "unknown": "the message does not say"}
    answers = lab.ask(
        [{"case_id": "t1", "state": {"message": "Where is my parcel?"}}],
        {"topic": {"type": "choice", "instructions": "What is the message about?", "criteria": topics}},
        evaluator=TARGET,
        max_tokens=60,
        temperature=0,
        budget=0.01,
    ).answers
    assert len(answers) == 1 and answers["answer"][0] in topics


@pytest.fixture(scope="module")
def tool_server(folder):
    """SmolLM2's own template has no tools, so the server would drop them."""
    template = Path(__file__).parent / "files" / "tools.jinja"
    command = ["llama-server", "-m", "small.gguf", "-c", "2048", "-t", "1", "--chat-template-file", template]
    with serving(command, folder, tries=6000, pause_s=0.01) as url:
        yield url


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_real_call_is_run_and_its_result_is_sent_back(lab, tool_server, protocol, streamed, monkeypatch):
    asked, streams = [], stream_everything(monkeypatch) if streamed else []

    def weather(city: Literal["Oslo", "Rome"]) -> str:
        """The weather in a city."""
        asked.append(city)
        return "It rains."

    lab.add_endpoint("llama", tool_server, protocol=protocol, price=ek.Price(1, 2))
    cases = lab.add_dataset("weather", [{"input": "What is the weather in Oslo?", "expected": "rain"}])
    must_call = {"tool_choice": {"type": "any"} if protocol == "anthropic" else "required"}
    agent = ek.Candidate(TARGET, tools=[weather], max_turns=2, max_tokens=60, temperature=0, params=must_call)
    run = lab.run(cases, agent, graders=ek.Contains(), budget=0.1)
    assert run.results["status"].tolist() == ["scored"] and asked == ["Oslo"]
    assert run.messages["role"].tolist() == ["user", "assistant", "tool", "assistant"]
    first, second = run.requests.query("status == 'ok'").itertuples()
    assert second.input_tokens > first.input_tokens + first.output_tokens and not second.estimated
    assert len(streams) == 2 * streamed
    assert run.cost <= run.estimate.worst_case


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
def test_each_sdk_streams_a_real_reply_through_the_gateway(lab, server, capitals, protocol):
    lab.add_endpoint("real", server, protocol=protocol, price=ek.Price(1, 2))

    def asked(case):
        return {"model": "small@real", "messages": case.input_messages, "max_tokens": 12}

    def chat(case, gateway):
        client = openai.OpenAI(base_url=gateway.url, api_key=gateway.key)
        chunks = client.chat.completions.create(**asked(case), stream=True, temperature=0)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def responses(case, gateway):
        client = openai.OpenAI(base_url=gateway.url, api_key=gateway.key)
        with client.responses.stream(
            model="small@real", input=case.input, max_output_tokens=12, temperature=0
        ) as stream:
            return "".join(event.delta for event in stream if event.type == "response.output_text.delta")

    def messages(case, gateway):
        client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key)
        with client.messages.stream(**asked(case), extra_body={"temperature": 0}) as stream:
            return stream.get_final_text()

    run = lab.run(capitals, [chat, responses, messages], graders=ek.Contains(), budget=0.1)
    assert run.scores["mean"].tolist() == [1, 1, 1], run.results["reason"].tolist()
    assert not run.requests["estimated"].any()
