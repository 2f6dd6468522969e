"""Where models are served, and what `model@endpoint` means."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from evalkit.core.errors import InputError, RunRefused, not_found
from evalkit.core.spec import Form, check_number, check_text, digest, from_form, to_form
from evalkit.gateway.exchange import BATCH, STANDARD, Reply, Tariff
from evalkit.gateway.prices import FREE, Price, Tiers, at_tariff, listed_price
from evalkit.store import named, requests
from evalkit.store.database import Store

PROTOCOLS = ("openai", "responses", "anthropic", "gemini", "openrouter", "azure", "typesafe")


@dataclass(frozen=True)
class Endpoint:
    name: str
    url: str
    protocol: str = "openai"
    api_key_env: str | None = None
    price: Price | Mapping[str, Price] | None = None
    models: Sequence[str] | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    timeout: float = 600.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "price", _read_price(self.price))
        if self.models is not None:
            object.__setattr__(self, "models", [self.models] if isinstance(self.models, str) else list(self.models))

    def check(self) -> None:
        check_text("An endpoint's name", self.name)
        check_text("An endpoint's URL", self.url)
        if self.name == LOCAL.name or "@" in self.name or "/" in self.name:
            raise InputError(f"An endpoint cannot be named {self.name!r}. Avoid 'local', '@' and '/'.")
        try:
            url = urlsplit(self.url)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and self.url.isprintable()
        except ValueError:
            usable = False
        # These messages repeat neither the URL nor the variable, in case a key was put there.
        if not usable:
            raise InputError(f"The URL of endpoint {self.name!r} must look like http://127.0.0.1:8000/v1.")
        if url.username or url.password or set(parse_qs(url.query)) - {"api-version"}:
            raise InputError(f"The URL of endpoint {self.name!r} may hold a secret. Name it with api_key_env instead.")
        variable = self.api_key_env
        if variable is not None and not (variable.isidentifier() and (len(variable) < 32 or variable.isupper())):
            raise InputError("api_key_env is the name of an environment variable, such as 'MY_KEY', not the key.")
        if self.protocol not in PROTOCOLS:
            raise InputError(f"There is no protocol {self.protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
        for limit in ("requests_per_minute", "tokens_per_minute", "timeout"):
            check_number(limit, getattr(self, limit), 0.001, optional=True)

    def form(self) -> Form:
        return to_form(self)

    @cached_property
    def provider(self) -> str | None:
        """The provider's id in genai-prices. It goes by host, so a model on one's own server gets no cloud price."""
        return _PROVIDERS.get(urlsplit(self.url).hostname or "")

    def tiers(self, model: str, tier: str | None = None) -> Tiers | None:
        price = self.price.get(model) if isinstance(self.price, Mapping) else self.price
        if price is not None:
            return ((0, price),)
        return listed_price(self.provider, model, tier) if self.provider else None


def _read_price(price: Any) -> Any:
    if price is None or isinstance(price, Price):
        return price
    if isinstance(price, Mapping):
        if price.keys() & {"input", "output"}:
            return from_form(Price, price, "A price")
        return {model: _read_price(each) for model, each in price.items()}
    if price == 0:
        return FREE
    raise InputError(f"price={price!r} is not a price. Give ek.Price(input=..., output=...), or 0 for a free server.")


LOCAL = Endpoint("local", "", "local", price=FREE)
WELL_KNOWN = {
    endpoint.name: endpoint
    for endpoint in (
        LOCAL,
        Endpoint("openai", "https://api.openai.com/v1", "openai", "OPENAI_API_KEY"),
        Endpoint("anthropic", "https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY"),
        Endpoint("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "gemini", "GEMINI_API_KEY"),
        Endpoint("openrouter", "https://openrouter.ai/api/v1", "openrouter", "OPENROUTER_API_KEY"),
        Endpoint("deepseek", "https://api.deepseek.com", "openai", "DEEPSEEK_API_KEY"),
        Endpoint("mistral", "https://api.mistral.ai/v1", "openai", "MISTRAL_API_KEY"),
        Endpoint("xai", "https://api.x.ai/v1", "openai", "XAI_API_KEY"),
        Endpoint("typesafe", "https://api.typesafe.ai/v1", "typesafe", "TYPESAFE_API_KEY"),
        Endpoint("ollama", "http://localhost:11434/v1", price=FREE),
        Endpoint("vllm", "http://localhost:8000/v1", price=FREE),
    )
}
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "api.x.ai": "x-ai",
    "api.typesafe.ai": "typesafe",
}
_WITH_BATCHES_AND_CACHES = ("openai", "anthropic")


@dataclass(frozen=True, eq=False)
class Model:
    """One model on one endpoint. `pin` is the provider behind OpenRouter."""

    name: str
    endpoint: Endpoint
    tiers: Tiers
    pin: str = ""

    @cached_property
    def place(self) -> str:
        return f"{self.endpoint.name}/{self.pin}" if self.pin else self.endpoint.name

    @cached_property
    def target(self) -> str:
        return f"{self.name}@{self.place}"

    @cached_property
    def is_local(self) -> bool:
        return self.endpoint is LOCAL

    @cached_property
    def is_free(self) -> bool:
        return not self.tiers[-1][1].worst_case(1, 1)

    @cached_property
    def has_batch_rate(self) -> bool:
        """A price of the user's own is taken to be halved."""
        if self.is_free or self.endpoint.provider not in _WITH_BATCHES_AND_CACHES:
            return False
        is_listed = self.tiers is listed_price(self.endpoint.provider, self.name, None)
        return not is_listed or self.endpoint.tiers(self.name, BATCH) != self.tiers

    @cached_property
    def charges_for_cache_writes(self) -> bool:
        return self.endpoint.provider in _WITH_BATCHES_AND_CACHES and bool(self.tiers[0][1].cache_write)

    @cached_property
    def default_max_tokens(self) -> int:
        return 256 if self.is_local else 4096

    def price(self, input_tokens: int, tariff: Tariff = STANDARD) -> Price:
        standard = _price_among(self.tiers, input_tokens)
        if tariff == STANDARD:
            return standard
        listed = self.endpoint.tiers(self.name, tariff.tier)
        return at_tariff(standard, _price_among(listed or self.tiers, input_tokens), tariff)

    def cost_of(self, reply: Reply) -> float | None:
        """None if the reply tells neither its cost nor its tokens."""
        if reply.cost is not None or reply.usage is None:
            return reply.cost
        return self.price(reply.usage.input, reply.tariff).cost(reply.usage)


def _price_among(tiers: Tiers, input_tokens: int) -> Price:
    for start, price in reversed(tiers):
        if input_tokens > start:
            return price
    return tiers[0][1]


@dataclass
class Directory:
    """A lab's endpoints. `routes` remembers what each target meant, so that a resumed run keeps to it."""

    added: Mapping[str, Endpoint]
    served: Collection[tuple[str, str]] = ()
    routes: dict[str, str] = field(default_factory=dict)
    _models: dict[str, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, store: Store, routes: Mapping[str, str] | None = None) -> Directory:
        added = {name: Endpoint(**form) for name, form in named.forms(store, "endpoints").items()}
        return cls(added, requests.served(store), dict(routes or {}))

    @property
    def servers(self) -> dict[str, str]:
        """A mark of each endpoint's URL, to tell when a name has been given to another server."""
        return {name: digest(each.url.rstrip("/")).hex()[:16] for name, each in {**WELL_KNOWN, **self.added}.items()}

    def resolve(self, target: str) -> Model:
        if target not in self._models:
            self._models[target] = self._look_up(self.routes.get(target, target))
            self.routes[target] = self._models[target].target
        return self._models[target]

    def _look_up(self, target: str) -> Model:
        name, at, place = target.strip().rpartition("@")
        if not at:
            name, place = place, self._only_place(place)
        check_text(f"The model in {target!r}", name)
        endpoint, pin = self.endpoint(place), place.partition("/")[2]
        if pin and endpoint.protocol != "openrouter":
            raise InputError(f"{target!r} pins the provider {pin!r}, which only an OpenRouter endpoint can do.")
        tiers = endpoint.tiers(name)
        if tiers is None:
            raise RunRefused(
                f"The price of {name!r} on {endpoint.name!r} is unknown, so no budget could be kept. Add the endpoint "
                "with price=ek.Price(input=..., output=...) in USD per million tokens, or price=0 if it is free."
            )
        return Model(name, endpoint, tiers, pin)

    def endpoint(self, place: str) -> Endpoint:
        name = place.partition("/")[0]
        endpoint = self.added.get(name) or WELL_KNOWN.get(name)
        if endpoint is None:
            raise not_found("endpoint", name, {**self.added, **WELL_KNOWN})
        return endpoint

    def places(self, model: str) -> list[str]:
        """The endpoints known to serve a model: those it was named on, then those a run has used it on."""
        named_on = [
            name
            for name, endpoint in self.added.items()
            if model in (endpoint.models or ()) or (isinstance(endpoint.price, Mapping) and model in endpoint.price)
        ]
        used_on = sorted(place for place, served in self.served if served == model)
        existing = {**self.added, **WELL_KNOWN}
        return list(dict.fromkeys(named_on + [place for place in used_on if place.partition("/")[0] in existing]))

    def _only_place(self, model: str) -> str:
        places = [place for place in self.places(model) if place in self.added]
        if not places and len(self.added) == 1:
            places = [name for name, endpoint in self.added.items() if not endpoint.models]
        if len(places) == 1:
            return places[0]
        fault = (
            "Several endpoints serve" if places else "No saved candidate is named, and no endpoint is known to serve,"
        )
        choices = ", ".join(f"'{model}@{place}'" for place in places or [*self.added, "local", "openai", "anthropic"])
        raise InputError(f"{fault} {model!r}. Say which you mean: {choices}.")
