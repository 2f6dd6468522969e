"""A stand-in for OpenAI's and Anthropic's batch APIs. test_batches.py checks it against their SDKs."""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web
from provider import Provider, Says, Seen, error
from wire import spoken

EXPIRES = object()
"""What a model returns for a request that its batch does not get to."""


@dataclass
class Refusal:
    status: int
    message: str = "no"


@dataclass
class Batch:
    id: str
    path: str
    bodies: dict
    fields: dict = field(default_factory=dict)
    created: float = field(default_factory=time.time)
    results: dict | None = None
    status: str = "in_progress"


class BatchProvider(Provider):
    """A batch is answered, and billed, when it is first looked at while `is_holding` is off.

    `hook` is called with the name of each step, and may return a response to give in its place.
    """

    def __init__(self):
        self.batches, self.files, self.batched = {}, {}, []
        self.is_holding, self.queue_limit, self.hook = False, None, lambda step: None
        super().__init__()

    @property
    def sizes(self):
        return [len(batch.bodies) for batch in self.batches.values()]

    def route(self, router):
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{id}/content", self._download)
        router.add_get("/v1/messages/batches/{id}/results", self._download)
        for path in ("/v1/batches", "/v1/messages/batches"):
            router.add_post(path, self._create)
            router.add_get(path, self._list)
            router.add_get(path + "/{id}", self._retrieve)
        super().route(router)

    def _step(self, step, response):
        instead = self.hook(step)
        return response if instead is None else instead

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        id = f"file-{len(self.files)}"
        with form["file"].file as file:
            self.files[id] = list(map(json.loads, file))
        about = {"bytes": 1, "created_at": 1, "filename": "in.jsonl", "purpose": "batch", "status": "processed"}
        return self._step("uploaded", web.json_response({"id": id, "object": "file", **about}))

    async def _create(self, request):
        asked, id = await request.json(), f"batch_{len(self.batches)}"
        if (refusal := self.hook("creating")) is not None:
            return refusal
        if "requests" in asked:
            lines = asked["requests"]
            batch = Batch(id, "/v1/messages", {line["custom_id"]: line["params"] for line in lines})
        else:
            lines = self.files[asked["input_file_id"]]
            assert {(line["method"], line["url"]) for line in lines} == {("POST", asked["endpoint"])}
            assert len({line["body"]["model"] for line in lines}) == 1
            batch = Batch(id, asked["endpoint"], {line["custom_id"]: line["body"] for line in lines}, asked)
        assert len(batch.bodies) == len(lines) and all(re.fullmatch(r"[\w-]{1,64}", name) for name in batch.bodies)
        assert not any(body.get("stream") for body in batch.bodies.values())
        if self.queue_limit and len(lines) > self.queue_limit:
            batch.status, batch.results = "failed", {}
            batch.fields["errors"] = {"data": [{"code": "token_limit_exceeded", "message": "Enqueued token limit"}]}
        self.batches[id] = batch
        return self._step("created", web.json_response(self._state(batch)))

    async def _list(self, request):
        newest_first = list(reversed(self.batches))
        after = request.query.get("after_id" if "messages" in request.path else "after")
        rest = newest_first[newest_first.index(after) + 1 :] if after else newest_first
        page = [self._state(self._work_on(self.batches[id])) for id in rest[:2]]  # short, so that paging is needed
        ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {}
        return self._step("listed", web.json_response({"data": page, "has_more": len(rest) > 2, **ends}))

    async def _retrieve(self, request):
        if not (batch := self.batches.get(request.match_info["id"])):
            return error(404, "No such batch")
        return self._step("polled", web.json_response(self._state(self._work_on(batch))))

    async def _download(self, request):
        lines = reversed(self.files[request.match_info["id"]])  # their order is not promised
        return self._step("downloaded", web.Response(text="".join(json.dumps(line) + "\n" for line in lines)))

    def _work_on(self, batch):
        if batch.results is None and not self.is_holding:
            results = {name: self._result(Seen(batch.path, {}, body, None)) for name, body in batch.bodies.items()}
            self.end(batch, results, "expired" if EXPIRES in results.values() else "completed")
        return batch

    def _result(self, seen):
        reply = self.models[seen.model](seen) if seen.model in self.models else Refusal(404)
        if reply is EXPIRES or isinstance(reply, Refusal):
            return reply
        self.batched.append(seen)
        reply = Says(reply) if isinstance(reply, str) else reply
        return spoken(seen.path, reply) if isinstance(reply, Says) else reply

    def end(self, batch, results, status):
        """Each result is a reply's body, a `Refusal`, or `EXPIRES`."""
        batch.results, batch.status = results, status
        for name, result in results.items():
            if batch.path == "/v1/messages":
                file, line = batch.id, {"result": _anthropic_result(result, status)}
            else:
                file = f"{batch.id}-{'output' if isinstance(result, dict) else 'error'}"
                line = _openai_result(result, status)
            self.files.setdefault(file, []).append({"custom_id": name, **line})

    def _state(self, batch):
        if batch.path != "/v1/messages":
            files = {f"{kind}_file_id": f"{batch.id}-{kind}" for kind in ("output", "error")}
            files = {field: id if id in self.files else None for field, id in files.items()}
            about = {"object": "batch", "status": batch.status, "created_at": int(batch.created)}
            return {"id": batch.id, **about, **files, **batch.fields}
        made, is_over = datetime.fromtimestamp(batch.created, UTC).isoformat(), batch.results is not None
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        for kind in [line["result"]["type"] for line in self.files.get(batch.id, ())] or ["processing"] * len(
            batch.bodies
        ):
            counts[kind] += 1
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": made,
            "expires_at": made,
            "cancel_initiated_at": made if batch.status == "cancelled" else None,
            "processing_status": "ended" if is_over else "in_progress",
            "request_counts": counts,
            "results_url": f"{self.url}/messages/batches/{batch.id}/results" if is_over else None,
        }


def _openai_result(result, status):
    if result is EXPIRES:
        return {"response": None, "error": {"code": f"batch_{status}", "message": "It was not executed."}}
    if isinstance(result, Refusal):
        return {
            "response": {"status_code": result.status, "body": {"error": {"message": result.message}}},
            "error": None,
        }
    return {"response": {"status_code": 200, "body": result}, "error": None}


def _anthropic_result(result, status):
    if result is EXPIRES:
        return {"type": "canceled" if status == "cancelled" else "expired"}
    if isinstance(result, Refusal):
        kind = {400: "invalid_request_error", 404: "not_found_error"}.get(result.status, "api_error")
        return {"type": "errored", "error": {"type": "error", "error": {"type": kind, "message": result.message}}}
    return {"type": "succeeded", "message": result}
