import asyncio

import aiohttp
from timing import ANSWER, IN_FLIGHT, URL, report


async def evaluate(questions):
    async def work(session, waiting):
        passed = 0
        for question in waiting:
            body = {"model": "m", "messages": [{"role": "user", "content": question}], "max_tokens": 16}
            async with session.post(f"{URL}/chat/completions", json=body) as response:
                passed += (await response.json())["choices"][0]["message"]["content"] == ANSWER
        return passed

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        waiting = iter(questions)
        return sum(await asyncio.gather(*(work(session, waiting) for _ in range(IN_FLIGHT))))


report(lambda questions: asyncio.run(evaluate(questions)))
