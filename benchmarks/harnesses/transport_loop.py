"""The least that a harness pays for keeping its requests on httpx's interfaces."""

import asyncio

import httpx
from httpx_aiohttp import AiohttpTransport
from timing import ANSWER, IN_FLIGHT, URL, report


async def evaluate(questions):
    async def work(transport, waiting):
        passed = 0
        for question in waiting:
            body = {"model": "m", "messages": [{"role": "user", "content": question}], "max_tokens": 16}
            response = await transport.handle_async_request(httpx.Request("POST", url, json=body))
            await response.aread()
            passed += response.json()["choices"][0]["message"]["content"] == ANSWER
        return passed

    url, waiting = httpx.URL(f"{URL}/chat/completions"), iter(questions)
    async with AiohttpTransport(limits=httpx.Limits(max_connections=None)) as transport:
        return sum(await asyncio.gather(*(work(transport, waiting) for _ in range(IN_FLIGHT))))


report(lambda questions: asyncio.run(evaluate(questions)))
