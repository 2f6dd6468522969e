"""API keys, which go only to hosts that this user chose.

A lab names an endpoint's key variable, but a lab may come from someone else. So `add_endpoint` also notes the pair
of host and variable in the user's own settings, and no variable is read for a pair that is not noted there.
"""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_config_path

from evalkit.core.errors import InputError, RunRefused
from evalkit.core.files import write_file
from evalkit.core.spec import digest
from evalkit.gateway.endpoints import WELL_KNOWN, Endpoint

_SHORTEST_SECRET = 8  # servers that ignore keys are given words such as "none", which replies may rightly hold


def _pair(endpoint: Endpoint) -> str:
    return digest([urlsplit(endpoint.url)[:2], endpoint.api_key_env]).hex()


_allowed = {_pair(endpoint) for endpoint in WELL_KNOWN.values()}


def _note(endpoint: Endpoint) -> Path:
    return user_config_path("evalkit") / "allowed-keys" / _pair(endpoint)


def allow(endpoint: Endpoint) -> None:
    if endpoint.api_key_env:
        _allowed.add(_pair(endpoint))
        with suppress(InputError):  # with no home to write to, the choice lasts as long as the process
            write_file(_note(endpoint), f"{endpoint.api_key_env} may be sent to {endpoint.url}\n")


def key_for(endpoint: Endpoint) -> str | None:
    variable = endpoint.api_key_env
    if not variable:
        return None
    if _pair(endpoint) not in _allowed and not _note(endpoint).exists():
        raise RunRefused(
            f"Endpoint {endpoint.name!r} would send your {variable} to {endpoint.url}, and you did not add it on "
            "this machine. If you trust that host, add the endpoint yourself with add_endpoint."
        )
    key = os.environ.get(variable, "").strip()
    if not key:
        raise RunRefused(f"Endpoint {endpoint.name!r} needs a key. Set the environment variable {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise RunRefused(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key


def without_key(content: bytes, key: str | None) -> bytes:
    """A server's response, with any echo of the key blanked out."""
    if not key or len(key) < _SHORTEST_SECRET:
        return content
    secret = key.encode()
    return content.replace(secret, b"[key]").replace(secret.replace(b"/", b"\\/"), b"[key]")
