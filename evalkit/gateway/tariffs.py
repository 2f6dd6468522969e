"""What a request asks for, or a reply was given, that moves its rates from the standard ones."""

import re
from collections.abc import Iterator, Mapping

from evalkit.core.errors import RunRefused
from evalkit.core.spec import Form
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import BATCH, STANDARD, Request, Tariff

_UNBOUNDED_FIELDS = """compound_custom container enable_search enable_web_scraping enable_web_search mcp_servers
    search_parameters web-search web_search""".split()
_UNBOUNDED_MODELS = re.compile(
    r"[:-]online$|-search-(preview|api)|-(web|deep)-search|\bo\d.*-deep-research|(^|/)sonar(-|$)|groq/compound"
    r"|grok.*multi-agent|enable_web_\w+=(on|auto|true)"
)
_OFF: tuple[object, ...] = (None, False, "off", [], {}, {"mode": "off"}, {"enable": False})
_STANDARD_CACHE_LIVES = (None, "5m", "30m")


def tariff_asked(model: Model, request: Request) -> Tariff:
    """Refuses a request whose size does not bound its cost."""
    if model.is_free:
        return STANDARD
    if _UNBOUNDED_MODELS.search(model.name):
        raise _unbounded(model, "the search or agents that its name stands for")
    tier = BATCH if request.batched else None
    if not (params := request.params):
        return Tariff(tier) if tier else STANDARD
    for holder in (params, *_forms(params.get("venice_parameters"))):
        for name in _UNBOUNDED_FIELDS:
            if holder.get(name) not in _OFF:
                raise _unbounded(model, f"the parameter {name!r}")
    for tool in _forms(params.get("tools")):
        is_own = tool.get("type") in (None, "function", "custom") and tool.keys() & {"name", "function", "custom"}
        if not is_own:
            raise _unbounded(model, f"the provider's tool {tool.get('type') or ', '.join(tool)!r}")
    for reasoning in _forms(params.get("reasoning")):
        if reasoning.get("mode") not in (None, "standard"):
            raise _unbounded(model, f"the reasoning mode {reasoning['mode']!r}")
    return Tariff(
        tier="fast" if params.get("speed") == "fast" else tier,
        regional=params.get("inference_geo") not in (None, "global"),
        long_cache=any(life not in _STANDARD_CACHE_LIVES for life in _cache_lives(params)),
    )


def can_batch(model: Model, request: Request) -> bool:
    return model.has_batch_rate and (request.params or {}).get("speed") != "fast"


def dearest_tariff(model: Model, request: Request) -> Tariff:
    """An Anthropic workspace may make a region its default. That is not overridden, since it may be the law."""
    tariff = tariff_asked(model, request)
    if model.endpoint.provider == "anthropic" and "inference_geo" not in (request.params or {}):
        return tariff._replace(regional=True)
    return tariff


def tariff_given(body: Form, asked: Tariff) -> Tariff:
    """What a reply says it was billed at. Where it is silent, what was asked for stands."""
    usage = body.get("usage") or {}
    region = usage.get("inference_geo")
    tier = usage.get("speed") or body.get("service_tier") or asked.tier
    return Tariff(
        tier=tier if tier in ("fast", "priority", "ultrafast", "flex") else None,
        regional=region not in ("global", "not_available") if region else asked.regional,
        long_cache=asked.long_cache or bool((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
    )


def _forms(value: object) -> list[Mapping[str, object]]:
    return [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, Mapping)]


def _cache_lives(holder: Mapping[str, object]) -> Iterator[object]:
    for name, value in holder.items():
        for inner in _forms(value):
            if name in ("cache_control", "prompt_cache_options"):
                yield inner.get("ttl")
            yield from _cache_lives(inner)


def _unbounded(model: Model, what: str) -> RunRefused:
    return RunRefused(
        f"{model.target} is asked for {what}, whose cost no budget can bound. Leave that out, or do it in a tool "
        "of your own."
    )
