"""What to check before a job is submitted to Dataflow."""

import importlib.util
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError
from tfrebuild.storage.local import is_url


def _paths(config: Config) -> list[str]:
    return [*(config.input.patterns if config.input else ()), *([config.output.path] if config.output else ())]


def preflight(config: Config, given: dict[str, Any]) -> None:
    """Refuses now what would otherwise fail once the workers have started."""
    problems = [f"--{name} is missing" for name in ("project", "region", "temp_location") if not given.get(name)]
    for name in ("temp_location", "staging_location"):
        if not str(given.get(name) or "gs://").startswith("gs://"):
            problems.append(f"--{name} must be a gs:// path")
    problems += [
        f"{path} is a local path, which the workers cannot reach; use gs://"
        for path in _paths(config)
        if not is_url(path)
    ]
    if not _is_installed("google.cloud.storage") or not _is_installed("google.cloud.dataflow"):
        problems.append("the Google Cloud libraries are missing; install tfrebuild with its `gcp` extra")
    if not problems and not given.get("no_auth"):
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        try:
            google.auth.default()
        except GoogleAuthError:
            problems.append("there are no Google Cloud credentials; run `gcloud auth application-default login`")
    if problems:
        raise ConfigError("this job cannot run on Dataflow:\n" + "\n".join(f"  {problem}" for problem in problems))


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
