"""A loopback provider that costs as little as it can, so that a benchmark measures its client."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

VERDICT = {  # one reply that every kind of judge can read
    "reason": "It is right.",
    "score": 1,
    "verdicts": [{"id": rule, "reason": "It holds.", "verdict": "pass"} for rule in ("r1", "r2")],
    "errors": [],
    "late": 0.9,
}


def reply(content, **more):
    message = {"role": "assistant", "content": content, **more}
    body = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "finish_reason": "tool_calls" if more else "stop", "message": message}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 14},
    }
    text = json.dumps(body).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text)


ANSWERING, JUDGING = reply("Paris"), reply(json.dumps(VERDICT))
CALLING = [  # a model that is offered tools makes four calls, one a turn, and answers in the fifth
    reply(
        None,
        tool_calls=[
            {"id": f"call_{n}", "type": "function", "function": {"name": "look_up", "arguments": f'{{"page": {n}}}'}}
        ],
    )
    for n in range(4)
]


REPLAYED = [reply("0"), reply("1")]


def reply_to(body):
    if b'"replay-' in body[:20]:  # the prompt has a digit for each such model, which is its answer
        asked = json.loads(body)
        return REPLAYED[int(asked["messages"][0]["content"][int(asked["model"].removeprefix("replay-"))])]
    if b'"judge"' in body[:20]:
        return JUDGING
    if b'"look_up"' in body:
        return [*CALLING, ANSWERING][body.count(b'"tool_call_id"')]
    return ANSWERING


async def serve(latency_s):
    async def answer(reader, writer):
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split(b"\r")[0] or 0))
                if latency_s:
                    await asyncio.sleep(latency_s)
                writer.write(reply_to(body))
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


@contextmanager
def provider(latency_s=0.0):
    """The URL of a provider in another process."""
    with subprocess.Popen([sys.executable, __file__, str(latency_s)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
