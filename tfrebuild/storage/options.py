"""Which of Beam's options concern storage, and which of those may leave the launcher."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

_PREFIXES = ("s3_", "aws_", "gcs_", "gcp_oauth_scopes", "project", "requester_pays")
# Who the launcher is. Workers have an account of their own.
_IDENTITY = ("impersonate_service_account", "no_auth")
AWS_KEYS = tuple(
    f"{service}_{name}" for service in ("s3", "aws") for name in ("access_key_id", "secret_access_key", "session_token")
)


class TfrebuildStorageOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:
        parser.add_argument("--requester_pays", action="store_true", help="Agree to pay for a bucket's traffic.")


def of_storage(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name.startswith(_PREFIXES) or name in _IDENTITY}


def secrets_in(given: dict[str, Any]) -> dict[str, Any]:
    """With a secret manager, the options for keys only say where the keys are kept."""
    return {
        name: given[name] for name in AWS_KEYS if given.get(name) and not given.get("aws_credentials_secret_manager")
    }


def for_workers(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name not in (*_IDENTITY, *secrets_in(given))}
