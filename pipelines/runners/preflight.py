"""What to check before a job is submitted to Dataflow."""

import importlib.util
import re
from collections.abc import Iterable
from typing import Any

from tfrebuild.core.config.base import Section
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError
from tfrebuild.storage.local import is_url

_PACKAGE_OF_FUNCTION = {"duration": "soundfile"}  # in expressions


def _packages_for(config: Config) -> set[str]:
    """The optional packages that its steps are sure to need."""
    packages: set[str] = set()
    for value in config.step_values():
        if isinstance(value, Section):
            packages.update(value.packages)
        elif isinstance(value, str):
            called = re.findall(r"\b(\w+)\s*\(", value)
            packages.update(_PACKAGE_OF_FUNCTION[name] for name in called if name in _PACKAGE_OF_FUNCTION)
    return packages


def _paths(config: Config) -> list[str]:
    """That workers read or write."""
    inputs = [config.input, *(value for value in config.step_values() if isinstance(value, Input))]
    sections = [value for value in config.step_values() if isinstance(value, Section)]
    return [
        *(path for each in inputs if each for path in each.patterns),
        *(path for section in sections for path in section.read_by_workers()),
        *([config.output.path] if config.output else ()),
        *([config.cache] if config.cache else ()),
    ]


def preflight(config: Config, given: dict[str, Any]) -> None:
    """Refuses now what would otherwise fail once the workers have started."""
    problems = [f"--{name} is missing" for name in ("project", "region", "temp_location") if not given.get(name)]
    for name in ("temp_location", "staging_location"):
        # Beam takes a bare bucket for no path, and would make a bucket of its own.
        if given.get(name) and not re.match(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/", given[name]):
            problems.append(f"--{name} must be a folder in a bucket, such as gs://BUCKET/tmp")
    problems += _out_of_reach(_paths(config))
    problems += [
        f"the workers get this machine's version of {package}, and it has none; run `pip install {package}`"
        for package in sorted(_packages_for(config))
        if not given.get("sdk_container_image") and not _is_installed(package)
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
    _refuse(problems or _without_aws_credentials(config, given))


def require_within_reach(scanned: Iterable[str]) -> None:
    """Of the files that the graph scans. Only the compiled steps know that a table is large enough to be one."""
    _refuse(_out_of_reach(scanned)[:3])


def _out_of_reach(paths: Iterable[str]) -> list[str]:
    return [f"{path} is a local path, which the workers cannot reach; use gs://" for path in paths if not is_url(path)]


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ConfigError("this job cannot run on Dataflow:\n" + "\n".join(f"  {problem}" for problem in problems))


def _without_aws_credentials(config: Config, given: dict[str, Any]) -> list[str]:
    """Workers have none of this machine's, and keys that were given as options stay here."""
    paths = [path for path in _paths(config) if path.startswith("s3://")]
    if not paths or given.get("aws_credentials_secret_manager") or given.get("sdk_container_image"):
        return []
    if not _is_installed("boto3"):
        return ["the AWS library is missing; install tfrebuild with its `aws` extra"]
    from tfrebuild.storage.s3 import is_public

    written = config.output.path if config.output else None
    return [
        f"the workers would have no AWS credentials for {path}, as keys are never sent with a job; keep them in Secret "
        "Manager and pass --aws_credentials_secret_manager, or use an --sdk_container_image that can get them"
        for path in paths
        if path == written or not is_public(path, given)
    ][:1]


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
