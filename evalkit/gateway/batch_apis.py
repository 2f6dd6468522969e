"""OpenAI's and Anthropic's batch APIs."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import httpx
import orjson

from evalkit.core.spec import Form
from evalkit.gateway.connection import USER_AGENT, trusted
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Fault, RequestFailed
from evalkit.gateway.faults import MALFORMED, body_of, failure_in, failure_of
from evalkit.gateway.keys import key_for, without_key
from evalkit.gateway.protocols import protocol_for
from evalkit.store.batches import OpenBatch

_CLOCK_ERROR_S = 86_400  # between this machine's clock and the provider's


class NotFound(RequestFailed):
    """The provider has no such batch or file, at least for this key."""


class Search(NamedTuple):
    id: str | None
    is_over: bool = True
    """False while a batch that may be the one has not ended."""


@dataclass
class Ended:
    """What came of a batch."""

    results: dict[int, Form | RequestFailed] = field(default_factory=dict)
    """A reply's body or a failure, by the request's place in the batch."""
    rest: RequestFailed = field(
        default_factory=lambda: RequestFailed("its batch has no result for it", Fault.TRANSIENT, billed=True)
    )
    """The failure of any request without a result."""
    was_cancelled: bool = False
    overfilled_queue: bool = False


class BatchApi(ABC):
    most_requests: int
    most_bytes: int
    path: str

    def __init__(self, model: Model) -> None:
        protocol = protocol_for(model)
        self._key = key_for(model.endpoint)
        self._client = httpx.AsyncClient(
            base_url=protocol.url().removesuffix(protocol.path),
            headers=USER_AGENT | protocol.headers(self._key),
            verify=trusted(),
            timeout=httpx.Timeout(model.endpoint.timeout, connect=10),
        )

    @abstractmethod
    async def create(self, batch: OpenBatch, bodies: Sequence[bytes]) -> str:
        """Gives the batch's id. A failure that is `billed` may have made the batch all the same."""

    @abstractmethod
    async def find(self, batch: OpenBatch) -> Search:
        """Looks for a batch whose id was never learnt."""

    @abstractmethod
    async def outcome(self, batch: OpenBatch) -> Ended | None:
        """None while it goes on."""

    async def close(self) -> None:
        await self._client.aclose()

    async def _call(self, method: str, path: str, **options: Any) -> bytes:
        creates = method == "POST" and path == self.path
        try:
            response = await self._client.request(method, path, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise RequestFailed(f"{self._client.base_url} cannot be reached: {error}", Fault.UNREACHABLE) from None
        except httpx.HTTPError as error:
            broken = f"the connection broke ({type(error).__name__})"
            raise RequestFailed(broken, Fault.TRANSIENT, billed=creates) from None
        content = without_key(response.content, self._key)
        if response.is_success:
            return content
        failure = failure_of(response.status_code, response.headers, content[:20_000].decode(errors="replace"), "")
        failure.billed = creates and (response.is_server_error or failure.fault is Fault.TRANSIENT)
        raise NotFound(str(failure), Fault.FATAL) if response.status_code == 404 else failure

    async def _object(self, method: str, path: str, **options: Any) -> Form:
        return _read(await self._call(method, path, **options))

    async def _listed(self, cursor: str) -> AsyncIterator[Form]:
        """The account's batches, the newest first."""
        query: Form = {"limit": 100}
        while True:
            page = await self._object("GET", self.path, params=query)
            for listed in page["data"]:
                yield listed
            if not page.get("has_more"):
                return
            query[cursor] = page["data"][-1]["id"]

    async def _lines(self, batch: OpenBatch, path: str) -> dict[int, Form]:
        """The lines of a file of results that belong to this batch, by their request's place in it."""
        found = {}
        for line in map(_read, filter(bytes.strip, (await self._call("GET", path)).splitlines())):
            token, _, place = line["custom_id"].rpartition("-")
            if token == batch.token:
                found[int(place)] = line
        return found


def _read(content: bytes) -> Form:
    try:
        return body_of(content)
    except MALFORMED:  # a proxy's page, or half a file
        raise RequestFailed(
            f"the reply is not the provider's: {content[:80]!r}", Fault.TRANSIENT, billed=True
        ) from None


def _unanswered(why: str) -> RequestFailed:
    return RequestFailed(f"its batch ended before it was answered ({why})", Fault.TRANSIENT)


class OpenAiBatches(BatchApi):
    most_requests, most_bytes, path = 50_000, 200 * 10**6, "batches"

    async def create(self, batch: OpenBatch, bodies: Sequence[bytes]) -> str:
        url = f"/v1{batch.path}"
        lines = (
            {"custom_id": f"{batch.token}-{place}", "method": "POST", "url": url, "body": orjson.Fragment(body)}
            for place, body in enumerate(bodies)
        )
        upload = {"file": (f"evalkit-{batch.token}.jsonl", b"\n".join(map(orjson.dumps, lines)))}
        file = await self._object("POST", "files", data={"purpose": "batch"}, files=upload)
        wanted = {"input_file_id": file["id"], "endpoint": url, "completion_window": "24h"}
        return str((await self._object("POST", self.path, json={**wanted, "metadata": {"evalkit": batch.token}}))["id"])

    async def find(self, batch: OpenBatch) -> Search:
        async for listed in self._listed("after"):
            if (listed.get("metadata") or {}).get("evalkit") == batch.token:
                return Search(listed["id"])
            if listed["created_at"] < batch.began - _CLOCK_ERROR_S:
                break
        return Search(None)

    async def outcome(self, batch: OpenBatch) -> Ended | None:
        state = await self._object("GET", f"{self.path}/{batch.id}")
        if state["status"] not in ("completed", "failed", "expired", "cancelled"):
            return None
        ended = Ended(was_cancelled=state["status"] == "cancelled")
        if state["status"] != "completed":
            ended.rest = _unanswered(state["status"])
        for error in (state.get("errors") or {}).get("data") or ():
            ended.overfilled_queue |= error.get("code") == "token_limit_exceeded"
            if error.get("line"):
                ended.results[error["line"] - 1] = failure_in(error)
            else:
                ended.rest = failure_in(error)
        for file in filter(None, (state.get("error_file_id"), state.get("output_file_id"))):
            for place, line in (await self._lines(batch, f"files/{file}/content")).items():
                ended.results[place] = self._result(line)
        return ended

    def _result(self, line: Form) -> Form | RequestFailed:
        if not (response := line.get("response")):
            return _unanswered(line["error"]["code"])
        if response["status_code"] != 200:
            return failure_of(response["status_code"], {}, json.dumps(response["body"]), "")
        return dict(response["body"])


_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicBatches(BatchApi):
    most_requests, most_bytes, path = 100_000, 256 * 10**6, "messages/batches"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._ruled_out: set[tuple[str, str]] = set()

    async def create(self, batch: OpenBatch, bodies: Sequence[bytes]) -> str:
        requests = [
            {"custom_id": f"{batch.token}-{place}", "params": orjson.Fragment(body)}
            for place, body in enumerate(bodies)
        ]
        content, headers = orjson.dumps({"requests": requests}), {"Content-Type": "application/json"}
        return str((await self._object("POST", self.path, content=content, headers=headers))["id"])

    async def find(self, batch: OpenBatch) -> Search:
        """A batch has no label here, so only its results can show whose it is."""
        is_over = True
        async for listed in self._listed("after_id"):
            if datetime.fromisoformat(listed["created_at"]).timestamp() < batch.began - _CLOCK_ERROR_S:
                break
            if sum(listed["request_counts"].values()) != batch.size or (batch.token, listed["id"]) in self._ruled_out:
                continue
            if listed["processing_status"] != "ended":
                is_over = False
            elif await self._lines(batch, f"{self.path}/{listed['id']}/results"):
                return Search(listed["id"])
            else:
                self._ruled_out.add((batch.token, listed["id"]))
        return Search(None, is_over)

    async def outcome(self, batch: OpenBatch) -> Ended | None:
        state = await self._object("GET", f"{self.path}/{batch.id}")
        if state["processing_status"] != "ended":
            return None
        lines = await self._lines(batch, f"{self.path}/{batch.id}/results")
        results = {place: self._result(line["result"]) for place, line in lines.items()}
        return Ended(results, was_cancelled=bool(state.get("cancel_initiated_at")))

    def _result(self, result: Form) -> Form | RequestFailed:
        if result["type"] == "succeeded":
            return dict(result["message"])
        if result["type"] != "errored":
            return _unanswered(result["type"])
        status = _ANTHROPIC_STATUSES.get(result["error"]["error"]["type"], 500)
        return failure_of(status, {}, json.dumps(result["error"]), "")


def batch_api(model: Model) -> BatchApi:
    return AnthropicBatches(model) if model.endpoint.provider == "anthropic" else OpenAiBatches(model)
