"""Reads a provider's error: whether to try again, when, and whether anything will work."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from evalkit.core.spec import Form, storable_json
from evalkit.gateway.exchange import Fault, RequestFailed

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What comes of reading a body that has another shape than was expected."""

_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(exceeded|reached)|usage_limit_exceeded|billing_error"
    r'|credit balance is too low|reached your specified.{0,40}usage limits|out of credit|"quotaId": ?"[^"]*PerDay',
    re.IGNORECASE,
)
_BAD_KEY_OR_MODEL = re.compile(
    r"API_KEY_INVALID|invalid_api_key|model_not_found|not a valid model|unknown model|invalid model", re.IGNORECASE
)
_TAKES_NO_IMAGES = re.compile(
    r"image input is not supported|not a multimodal model|image_url is only supported by|not support image",
    re.IGNORECASE,
)
_NEVER_FITS = re.compile("Request too large for")  # OpenAI's, for one that passes a whole minute's quota
_LOADING = re.compile("loading", re.IGNORECASE)
_MODERATED = re.compile("moderation|flagged", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay": ?"([\d.]+)s"')


def body_of(content: bytes) -> Form:
    """A reply that is cut inside a character is still paid for, so it is read as far as it can be."""
    return dict(storable_json(json.loads(content.decode(errors="replace"))))


def failure_of(status: int, headers: Mapping[str, str], text: str, sent: str) -> RequestFailed:
    """`sent` is the request's body. Servers quote it back, so a phrase that it holds says nothing about the fault."""

    def says(pattern: re.Pattern[str]) -> bool:
        return any(found[0] not in sent for found in pattern.finditer(text))

    if status == 402 or (status < 500 and says(_NO_CREDIT)):
        fault = Fault.NO_CREDIT
    elif status == 429:
        fault = Fault.REJECTED if says(_NEVER_FITS) else Fault.RATE_LIMITED
    elif status == 403 and _MODERATED.search(text):
        fault = Fault.REJECTED
    elif status in (401, 403, 404, 405, 407) or status < 400 or says(_BAD_KEY_OR_MODEL) or says(_TAKES_NO_IMAGES):
        fault = Fault.FATAL
    elif status == 503 and _LOADING.search(text):
        fault = Fault.LOADING
    elif status in (408, 409) or (status >= 500 and status != 501):
        fault = Fault.TRANSIENT
    else:
        fault = Fault.REJECTED
    if fault in (Fault.RATE_LIMITED, Fault.TRANSIENT, Fault.REJECTED):
        fault = {"true": Fault.TRANSIENT, "false": Fault.REJECTED}.get(headers.get("x-should-retry", ""), fault)
    # A proxy that gave up waiting does not stop the model behind it.
    billed = status in (504, 524)
    return RequestFailed(f"HTTP {status}: {_message(text)}", fault, billed=billed, wait=_wait_hint(headers, text))


def failure_in(error: Any, *, billed: bool = False, sent: str = "") -> RequestFailed:
    """An error inside a 200 reply, which is classified by its own code."""
    code = error.get("code") if isinstance(error, dict) else None
    status = int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else 400 if code else 500
    text = orjson.dumps({"error": error}).decode()
    failure = failure_of(429 if re.search("rate_limit|slow_down", text) else status, {}, text, sent)
    if failure.fault is Fault.REJECTED and re.search("server_error|overloaded", text):
        failure.fault = Fault.TRANSIENT
    failure.billed = billed
    return failure


def is_near_limit(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Whether under a quarter is left of any quota, by OpenAI's or Anthropic's headers."""
    counts = {name.lower(): value for name, value in headers if b"ratelimit" in name.lower() and value.isdigit()}
    return any(
        4 * int(left) < int(counts.get(name.replace(b"remaining", b"limit"), 0))
        for name, left in counts.items()
        if b"remaining" in name
    )


def _message(text: str) -> str:
    try:
        body = orjson.loads(text)
        body = body[0] if isinstance(body, list) else body
        error = body.get("error") or body.get("detail") or body
        text = str(error.get("message", error) if isinstance(error, dict) else error)
    except ValueError, LookupError, AttributeError:
        text = re.sub(r"<[^<>]*>", " ", text)  # a proxy's page
    return " ".join(text.split())[:300] or "no explanation"


def _wait_hint(headers: Mapping[str, str], text: str) -> float | None:
    delay = _RETRY_DELAY.search(text)
    readings = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(delay[1] if delay else "nan"),
    )
    for reading in readings:
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := reading()) < math.inf:  # type: ignore[no-untyped-call]
                return seconds
    return None
