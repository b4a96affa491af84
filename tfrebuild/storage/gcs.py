"""Google Cloud Storage, through the client that Beam configures."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import google.auth
from apache_beam.io.gcp.gcsio import create_storage_client
from apache_beam.options.pipeline_options import PipelineOptions
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from requests import RequestException
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from tfrebuild.exceptions import ConfigError
from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo
from tfrebuild.storage.store import (
    CONNECT_SECONDS,
    LOOK_SECONDS,
    PART_BYTES,
    TRANSFER_SECONDS,
    Retried,
    bucket_and_key,
    nanoseconds,
)

_LOOK = {"timeout": (CONNECT_SECONDS, LOOK_SECONDS), "retry": None}
_TRANSFER = {"timeout": TRANSFER_SECONDS, "retry": None}
_LOG_IN = "run `gcloud auth application-default login`"


def _has_credentials() -> bool:
    """Beam would look five times, and take half a minute to find none."""
    with suppress(DefaultCredentialsError):
        return bool(google.auth.default())
    return False


class Connection:
    """See `Store`."""

    def __init__(self, given: dict[str, Any]) -> None:
        if given.get("requester_pays") and not given.get("project"):
            raise ConfigError("--requester_pays needs a project to bill for gs://.\nPass --project.")
        self._payer = given["project"] if given.get("requester_pays") else None
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        signed_in = not (given.get("no_auth") or emulator) and _has_credentials()
        self._client = create_storage_client(PipelineOptions([], **given), use_credentials=signed_in)
        if not self._client._http.is_mtls:  # which has an adapter of its own
            for scheme in ("http://", "https://"):
                self._client._http.mount(scheme, HTTPAdapter(pool_maxsize=REQUESTS_AT_ONCE))
        self.advice_if_unreachable = (
            f"Check STORAGE_EMULATOR_HOST, which is {emulator}" if emulator else "Check the network"
        )
        self.advice_if_refused = (
            f"Check the account's roles, or {_LOG_IN} again"
            if signed_in
            else f"The request was anonymous, for lack of Google Cloud credentials: {_LOG_IN}"
        ) + ". A requester-pays bucket also needs --requester_pays and --project"

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, GoogleAPICallError):
            return int(error.code or 0)
        if isinstance(error, InvalidResponse):
            return int(error.response.status_code)
        if isinstance(error, RefreshError):
            return 0 if error.retryable else 401
        return (
            0
            if isinstance(error, RequestException | HTTPError | TransportError | DataCorruption | RetryError)
            else None
        )

    def _blob(self, path: str) -> Any:
        bucket, key = bucket_and_key(path)
        return self._client.bucket(bucket, self._payer).blob(key)

    def stat(self, path: str) -> FileInfo | None:
        bucket, key = bucket_and_key(path)
        blob = self._client.bucket(bucket, self._payer).get_blob(key, **_LOOK)
        return _info(blob) if blob else None

    def page(self, prefix: str, by_folder: bool, token: str | None) -> tuple[list[FileInfo | str], str | None]:
        name, key = bucket_and_key(prefix)
        bucket = self._client.bucket(name, self._payer)
        delimiter = "/" if by_folder else None
        listing = self._client.list_blobs(bucket, prefix=key, delimiter=delimiter, page_token=token, **_LOOK)
        page = next(listing.pages)
        return [*map(_info, page), *(f"gs://{name}/{folder}" for folder in page.prefixes)], listing.next_page_token

    def uploads(self, prefix: str) -> list[tuple[str, Callable[[], object]]]:
        return []  # A resumable upload expires by itself.

    def read(self, path: str, start: int, stop: int) -> bytes:
        # Raw, so that an object with a Content-Encoding has the size that is listed.
        return bytes(
            self._blob(path).download_as_bytes(start=start, end=stop - 1, raw_download=True, checksum=None, **_TRANSFER)
        )

    def put(self, path: str, data: bytes) -> None:
        self._blob(path).upload_from_string(data, "application/octet-stream", **_TRANSFER)

    @contextmanager
    def upload(self, path: str, retried: Retried) -> Iterator[Callable[[bytes], object]]:
        # The library retries each part itself.
        with self._blob(path).open("wb", chunk_size=PART_BYTES, ignore_flush=True) as writer:
            yield writer.write

    def copy(self, source: str, target: str) -> None:
        # Unlike a copy, a rewrite does not time out on a large object.
        blobs = (self._blob(target), self._blob(source))
        token = None
        while token := blobs[0].rewrite(blobs[1], token, **_TRANSFER)[0]:
            pass

    def delete(self, path: str) -> None:
        self._blob(path).delete(**_TRANSFER)


def _info(blob: Any) -> FileInfo:
    return FileInfo(f"gs://{blob.bucket.name}/{blob.name}", blob.size, nanoseconds(blob.updated), str(blob.generation))
