"""A stand-in for a provider, on loopback. It keeps its own count of what it has billed."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass

from aiohttp import web
from wire import Says, as_chat, completion, spoken

__all__ = ["Provider", "Says", "Seen", "completion", "error"]


@dataclass
class Seen:
    """One request, as the provider received it."""

    path: str
    headers: dict
    body: dict
    raw: web.Request

    @property
    def model(self):
        return self.body.get("model")

    @property
    def messages(self):
        """The conversation in the form of chat completions, whatever protocol it came in."""
        return as_chat(self.path, self.body)

    @property
    def prompt(self):
        return self.messages[-1]["content"]

    @property
    def limit(self):
        return (
            self.body.get("max_tokens") or self.body.get("max_completion_tokens") or self.body.get("max_output_tokens")
        )


def error(status, message="no", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


class Provider:
    """Set `models[name]` to a function of a `Seen`.

    It returns text or a `Says`, which go out in the request's protocol, or a reply's body, or an aiohttp response.
    """

    def __init__(self, tls=None):
        self.models = {"echo": lambda seen: seen.prompt}
        self.seen = []
        self.input_tokens = self.output_tokens = self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(tls), self._loop).result()

    def asked(self, model):
        return [seen for seen in self.seen if seen.model == model]

    def billed(self, price):
        return (self.input_tokens * price.input + self.output_tokens * price.output) / 1e6

    def route(self, router):
        router.add_post("/{path:.*}", self._answer)

    async def _start(self, tls):
        app = web.Application(client_max_size=2**28)
        self.route(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=tls).start()
        return f"http{'s' if tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _answer(self, request):
        self.seen.append(
            seen := Seen(request.path_qs, dict(request.headers), json.loads(await request.read()), request)
        )
        if seen.model not in self.models:
            return error(404, f"The model {seen.model} does not exist", code="model_not_found")
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.models[seen.model](seen)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        if isinstance(reply, web.StreamResponse):
            return reply
        reply = Says(reply) if isinstance(reply, str) else reply
        body = spoken(seen.path, reply) if isinstance(reply, Says) else reply
        usage = body.get("usage") or {}
        self.input_tokens += usage.get("prompt_tokens", usage.get("input_tokens", 0))
        self.output_tokens += usage.get("completion_tokens", usage.get("output_tokens", 0))
        return web.json_response(body)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
