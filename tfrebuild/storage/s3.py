"""Amazon S3, and the stores that speak its protocol."""

import copy
from collections.abc import Callable
from typing import Any

EXTRA = "aws"


def connect(options: Any) -> Callable[[], Any]:
    """A function that gives each caller an `S3IO`."""
    import boto3  # noqa: F401
    from apache_beam.io.aws.s3io import S3IO

    client = S3IO(options=options).client
    # Beam's client remembers one download, so each caller gets its own, around the same connection pool.
    return lambda: S3IO(copy.copy(client))
