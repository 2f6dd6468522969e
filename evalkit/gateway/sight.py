"""Catches a server that answers for a text-only model as if there had been no images, as `transformers serve` does."""

import asyncio
from dataclasses import replace

from evalkit.core.message import text_in
from evalkit.core.spec import digest
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Fault, Reply, Request, RequestFailed
from evalkit.gateway.gateway import Gateway
from evalkit.store.requests import Entry

_REFUSE_WHAT_THEY_CANNOT_READ = ("openai", "anthropic", "google", "openrouter", "typesafe")


async def check_seen(gateway: Gateway, model: Model, request: Request, reply: Reply, entry: Entry) -> None:
    """Refuses the reply if the server counts more tokens for the word "image" than for the images themselves.

    That takes one more request for each model in a run, and none if the reply's count is too high for its text alone.
    """
    if model.is_local or model.endpoint.provider in _REFUSE_WHAT_THEY_CANNOT_READ:
        return
    if model.target not in gateway.sight:
        gateway.sight[model.target] = asyncio.create_task(_sees(gateway, model, request, reply, entry))
    if not await asyncio.shield(gateway.sight[model.target]):
        message = f"{model.target} drops images without saying so; use a model that reads them"
        if entry.role == "judge":
            gateway.fail(f"The judge {message}")
        raise RequestFailed(message, Fault.FATAL)


async def _sees(gateway: Gateway, model: Model, request: Request, reply: Reply, entry: Entry) -> bool:
    messages = [
        {"role": message["role"], "content": f"{text_in(message)} image"} if "images" in message else message
        for message in request.messages
    ]
    worded = replace(request, messages=messages, max_tokens=16)  # the least that Responses takes
    probe = entry._replace(step=None, prompt=None, fingerprint=digest([entry.fingerprint.hex(), "sight"]))
    if reply.usage is None or reply.usage.input > worded.most_input_tokens():
        return True
    try:
        usage = (await gateway.ask(model, worded, probe)).usage
    except RequestFailed:  # it needs the images, then
        return True
    return usage is None or usage.input <= reply.usage.input
