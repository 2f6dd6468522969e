from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
from timing import ANSWER, IN_FLIGHT, URL, report

client = AsyncOpenAI(base_url=URL, api_key="none")


async def answer(question):
    """The SDK is called directly, which is faster than through an agent."""
    messages = [{"role": "user", "content": question}]
    reply = await client.chat.completions.create(model="m", messages=messages, max_tokens=16)
    return reply.choices[0].message.content


def evaluate(questions):
    cases = [Case(inputs=question, expected_output=ANSWER) for question in questions]
    dataset = Dataset(name="capitals", cases=cases, evaluators=[EqualsExpected()])
    result = dataset.evaluate_sync(answer, max_concurrency=IN_FLIGHT, progress=False)
    return sum(case.assertions["EqualsExpected"].value for case in result.cases)


report(evaluate)
