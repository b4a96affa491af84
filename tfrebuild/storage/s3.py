"""Amazon S3, and the stores that speak its protocol, through boto3 with Beam's options."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import boto3
from apache_beam.io.aws.clients.client_options import get_client_kwargs
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo
from tfrebuild.storage.options import of_storage
from tfrebuild.storage.store import (
    CONNECT_SECONDS,
    LOOK_SECONDS,
    TRANSFER_SECONDS,
    Retried,
    bucket_and_key,
    nanoseconds,
)

# One request copies 5 GB at most.
_COPYING = TransferConfig(multipart_threshold=1 << 30, multipart_chunksize=256 << 20)
_BROKEN = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


def _object(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), bucket_and_key(path), strict=True))


def _code(error: Any) -> str | None:
    code: str | None = error.response.get("Error", {}).get("Code")
    return code


def _lowered(metadata: dict[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in metadata.items()}


class Connection:
    """See `Store`. Beam's own `S3IO` retries for many minutes, even where there are no credentials."""

    def __init__(self, given: dict[str, Any], anonymous: bool = False) -> None:
        session = boto3.Session()
        settings = get_client_kwargs(PipelineOptions([], **given), S3Options)
        signed_in = not anonymous and (settings["aws_access_key_id"] or session.get_credentials())

        def client(seconds: int) -> Any:
            config = Config(
                signature_version=None if signed_in else UNSIGNED,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=seconds,
                retries={"total_max_attempts": 1},
                max_pool_connections=REQUESTS_AT_ONCE,
            )
            made = session.client("s3", api_version=given.get("s3_api_version"), config=config, **settings)
            if given.get("requester_pays"):
                made.meta.events.register(
                    "before-parameter-build.s3", lambda params, **_: params.update(RequestPayer="requester")
                )
            return made

        self._looking = client(LOOK_SECONDS)
        self._client = client(TRANSFER_SECONDS)
        self._buckets: set[str] = set()  # that are known to exist
        self.advice_if_unreachable = f"Check the network, and --s3_endpoint_url: it is {self._client.meta.endpoint_url}"
        self.advice_if_refused = (
            "Check the AWS credentials and the bucket's policy"
            if signed_in
            else "The request was anonymous, for lack of AWS credentials: run `aws configure`, or set AWS_PROFILE"
        ) + ". A requester-pays bucket also needs --requester_pays"

    def status_of(self, error: Exception) -> int | None:
        if not isinstance(error, exceptions.ClientError):
            return 0 if isinstance(error, _BROKEN) else None
        if _code(error) == "RequestTimeout":  # which comes as a 400
            return 408
        return int(error.response["ResponseMetadata"]["HTTPStatusCode"])

    def stat(self, path: str) -> FileInfo | None:
        bucket, key = bucket_and_key(path)
        try:
            head = self._looking.head_object(Bucket=bucket, Key=key)
        except exceptions.ClientError as error:
            if (status := self.status_of(error)) not in (400, 403, 404):
                raise
        else:
            self._buckets.add(bucket)
            return _info(bucket, head | {"Key": key, "Size": head["ContentLength"]})
        if status == 404 and bucket in self._buckets:
            return None
        # The answer to a HEAD request has no room for why it failed. A name sorts before all that it begins.
        try:
            found = self._looking.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
        except exceptions.ClientError as error:
            if _code(error) != "AccessDenied":
                raise
            return None  # To someone who may not list, S3 says 403 of a key that is not there.
        self._buckets.add(bucket)
        return next((_info(bucket, item) for item in found if item["Key"] == key), None)

    def page(self, prefix: str, by_folder: bool, token: str | None) -> tuple[list[FileInfo | str], str | None]:
        bucket, key = bucket_and_key(prefix)
        more = ({"Delimiter": "/"} if by_folder else {}) | ({"ContinuationToken": token} if token else {})
        page = self._looking.list_objects_v2(Bucket=bucket, Prefix=key, **more)
        files = [_info(bucket, item) for item in page.get("Contents", ())]
        folders = [f"s3://{bucket}/{folder['Prefix']}" for folder in page.get("CommonPrefixes", ())]
        return [*files, *folders], page.get("NextContinuationToken")

    def uploads(self, prefix: str) -> list[tuple[str, Callable[[], object]]]:
        bucket, key = bucket_and_key(prefix)
        pages = self._looking.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=key)
        abort = partial(self._client.abort_multipart_upload, Bucket=bucket)
        return [
            (f"s3://{bucket}/{each['Key']}", partial(abort, Key=each["Key"], UploadId=each["UploadId"]))
            for page in pages
            for each in page.get("Uploads", ())
        ]

    def read(self, path: str, start: int, stop: int) -> bytes:
        return bytes(self._client.get_object(**_object(path), Range=f"bytes={start}-{stop - 1}")["Body"].read())

    def put(self, path: str, data: bytes) -> None:
        self._client.put_object(**_object(path), Body=data)

    @contextmanager
    def upload(self, path: str, retried: Retried) -> Iterator[Callable[[bytes], object]]:
        client = self._client
        parts = list[dict[str, Any]]()
        mark = {"tfrebuild-upload": uuid.uuid4().hex}
        begun = retried(lambda: client.create_multipart_upload(**_object(path), Metadata=mark))
        upload = _object(path) | {"UploadId": begun["UploadId"]}

        def complete() -> None:
            try:
                client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
            except exceptions.ClientError as error:
                # An earlier try may have worked, with only its answer lost.
                if _code(error) != "NoSuchUpload" or _lowered(client.head_object(**_object(path))["Metadata"]) != mark:
                    raise

        def send(data: bytes) -> None:
            number = len(parts) + 1
            sent = retried(lambda: client.upload_part(**upload, PartNumber=number, Body=data))
            parts.append({"PartNumber": number, "ETag": sent["ETag"]})

        try:
            yield send
            retried(complete)
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                client.abort_multipart_upload(**upload)
            raise

    def copy(self, source: str, target: str) -> None:
        self._client.copy(_object(source), **_object(target), Config=_COPYING)

    def delete(self, path: str) -> None:
        self._client.delete_object(**_object(path))


def is_public(pattern: str, given: dict[str, Any]) -> bool:
    """False only if the store refuses a stranger. Any other trouble is for whoever reads there to explain."""
    store = Connection(of_storage(given), anonymous=True)
    try:
        if not (file := store.stat(pattern) if bucket_and_key(pattern)[1] else None):
            prefix = re.split(r"[*?\[@]", pattern)[0]
            if pattern.count("/") < 3:
                prefix += "/"
            file = next((each for each in store.page(prefix, False, None)[0] if isinstance(each, FileInfo)), None)
        if file:
            store.read(file.path, 0, 1)
    except Exception as error:
        return store.status_of(error) not in (401, 403)
    return True


def _info(bucket: str, item: dict[str, Any]) -> FileInfo:
    version = item.get("ETag", "").strip('"')
    return FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], nanoseconds(item["LastModified"]), version)
