"""A manifest's config leaves out the values of dropped features. A digest still shows whether the config changed."""

import hashlib
import json
from functools import lru_cache
from typing import Any

HIDDEN = "..."  # in their place; no config that holds it runs


@lru_cache(64)
def slow_digest(secret: str, salt: str) -> str:
    """As of a password, since whoever has the manifest could try guesses against it."""
    return hashlib.scrypt(secret.encode(), salt=ascii(salt).encode(), n=1 << 14, r=8, p=1).hex()[:32]


def config_digest(resolved: dict[str, Any]) -> str:
    return slow_digest(json.dumps(resolved, sort_keys=True), json.dumps(resolved.get("output"), sort_keys=True))
