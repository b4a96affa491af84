"""A manifest's config leaves out the values of dropped features. A digest still shows whether the config changed."""

import hashlib
import json
from typing import Any

HIDDEN = "..."  # in their place; no config that holds it runs


def config_digest(resolved: dict[str, Any]) -> str:
    """It is as slow as a password's, since whoever has the manifest knows all the rest and could try guesses."""
    salt = json.dumps(resolved.get("output"), sort_keys=True).encode()
    return hashlib.scrypt(json.dumps(resolved, sort_keys=True).encode(), salt=salt, n=1 << 14, r=8, p=1).hex()[:32]
