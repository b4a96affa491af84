"""Google Cloud Storage."""

import os
from collections.abc import Callable
from typing import Any

EXTRA = "gcp"


def connect(options: Any) -> Callable[[], Any]:
    """A function that gives each caller a `GcsIO`."""
    from apache_beam.io.gcp.gcsio import GcsIO, create_storage_client
    from apache_beam.options.pipeline_options import GoogleCloudOptions

    # Left to itself, the client ignores --no_auth and looks for credentials for 20 seconds.
    anonymous = options.view_as(GoogleCloudOptions).no_auth or os.environ.get("STORAGE_EMULATOR_HOST")
    store = GcsIO(create_storage_client(options, use_credentials=not anonymous), options)
    return lambda: store
