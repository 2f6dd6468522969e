"""Times a judged run with default settings on servers that are slow or limited: python benchmarks/limits.py [ROW ...]

`best` is the time of a client that knows the server's limits, costs nothing and is never refused. `refused` is the
server's own count. The time covers taking in the cases, asking and grading, and leaves out imports.
"""

import asyncio
import heapq
import json
import os
import random
import subprocess
import sys
import urllib.request
from dataclasses import dataclass

import pandas as pd
from peers import printed_by
from provider import ANSWERING, reply

TOKENS = 14  # in each of the provider's replies
JUDGING = reply(json.dumps({"reason": "GRADE: C", "score": 1}))  # both harnesses can read it
REFUSING = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


@dataclass
class Scenario:
    cases: int
    latency_s: float = 1.0
    at_once: int = 400
    queues: bool = False
    tokens_per_minute: float = 1e12
    burst_s: float = 60
    """The seconds of its quota that can be spent at once."""
    has_headers: bool = False
    spread: float = 0.0
    """The standard deviation of the logarithm of its latencies."""
    timeout: float = 600
    seed: int = 0

    def latencies(self):
        """Of the requests in the order in which they are served, so that every client meets the same ones."""
        draw = random.Random(self.seed)
        return [self.latency_s * draw.lognormvariate(0, self.spread) for _ in range(2 * self.cases)]

    def best_s(self):
        """No client can do better, since each request starts as soon as there is a slot for it and quota left."""
        free_at = [0.0] * self.at_once
        for count, latency_s in enumerate(self.latencies(), 1):
            paid_for_at = 60 * TOKENS * count / self.tokens_per_minute - self.burst_s
            heapq.heapreplace(free_at, max(free_at[0], paid_for_at) + latency_s)
        return max(free_at)


SCENARIOS = {
    "400-refuses": Scenario(1500),
    "400-queues": Scenario(1500, queues=True),
    "8-refuses": Scenario(120, at_once=8),
    "8-queues": Scenario(80, at_once=8, queues=True),
    "1-queues": Scenario(40, latency_s=0.2, at_once=1, queues=True, timeout=2),
    "tokens": Scenario(750, tokens_per_minute=42_000, burst_s=5),
    "tokens-headers": Scenario(750, tokens_per_minute=42_000, burst_s=5, has_headers=True),
    "tokens-minute": Scenario(600, tokens_per_minute=12_600, has_headers=True),
    "long-tail": Scenario(1500, latency_s=0.6, spread=1.0),
}
ROWS = {name: ("evalkit", name) for name in SCENARIOS} | {"inspect": ("inspect", "400-refuses")}


class Server:
    def __init__(self, scenario):
        self.scenario, self.latencies = scenario, iter(scenario.latencies())
        self.slots = asyncio.Semaphore(scenario.at_once)
        self.quota = self.left = scenario.tokens_per_minute / 60 * scenario.burst_s
        self.filled_at = self.asked = self.refused = 0

    def admits(self):
        now = asyncio.get_running_loop().time()
        self.left = min(self.quota, self.left + self.scenario.tokens_per_minute / 60 * (now - self.filled_at))
        self.filled_at = now
        self.asked += 1
        if self.left < TOKENS or (self.slots.locked() and not self.scenario.queues):
            self.refused += 1
            return False
        self.left -= TOKENS
        return True

    async def work(self):
        async with self.slots:
            await asyncio.sleep(next(self.latencies, self.scenario.latency_s))

    async def reply_to(self, body):
        if not body:
            return b"HTTP/1.1 200 OK\r\nConnection: close\r\nAsked: %d\r\nRefused: %d\r\n\r\n" % (
                self.asked,
                self.refused,
            )
        model = json.loads(body)["model"]
        answer = JUDGING if model.endswith("judge") else ANSWERING
        if model.startswith("warm-up"):  # a harness's first run, which does its imports
            return answer
        if not self.admits():
            return REFUSING
        headers = b"\r\nx-ratelimit-limit-tokens: %d\r\nx-ratelimit-remaining-tokens: %d\r\n" % (self.quota, self.left)
        await self.work()
        return answer.replace(b"\r\n", headers, 1) if self.scenario.has_headers else answer

    async def talk(self, reader, writer):
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = int(head.partition(b"content-length:")[2].split(b"\r")[0] or 0)
                writer.write(await self.reply_to(await reader.readexactly(length)))
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async def serve(self):
        listening = await asyncio.start_server(self.talk, "127.0.0.1", 0, backlog=4096)
        print(f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}/v1", flush=True)
        await listening.serve_forever()


def measure(harness, name):
    scenario = SCENARIOS[name]
    with subprocess.Popen([sys.executable, __file__, "--serve", name], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            seconds, passed = printed_by(f"judged_{harness}", url, scenario.cases, scenario.timeout)
            with urllib.request.urlopen(url) as counts:
                asked, refused = int(counts.headers["Asked"]), int(counts.headers["Refused"])
        finally:
            server.kill()
    return {
        "harness": harness,
        "server": name,
        "cases": scenario.cases,
        "passed": f"{passed:.0f}",
        "seconds": round(seconds, 1),
        "best": round(scenario.best_s(), 1),
        "times best": round(seconds / scenario.best_s(), 2),
        "refused": f"{refused / asked:.1%}",
        "sent twice": asked - refused - 2 * scenario.cases,  # after a timeout
        "load": round(os.getloadavg()[0], 1),
    }


def main(rows):
    table = pd.DataFrame([measure(*ROWS[row]) for row in rows], index=rows)
    print(table.to_string(index=False))
    if {"inspect", "400-refuses"} <= set(rows):
        print(
            f"\nevalkit has {table['seconds']['inspect'] / table['seconds']['400-refuses']:.1f} times Inspect's speed."
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(Server(SCENARIOS[sys.argv[2]]).serve())
    main(sys.argv[1:] or list(ROWS))
