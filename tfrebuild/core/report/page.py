"""One HTML page that needs no network and runs no script, for a rebuild or an inspection."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from tfrebuild.core import VERSION
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.plan.key_summary import KeySummary
from tfrebuild.core.report import phrases
from tfrebuild.core.report.charts import key_chart
from tfrebuild.core.report.samples import Sample, as_text
from tfrebuild.core.schema.stats import Schema
from tfrebuild.native import _native

_THUMBNAIL = 160
_LARGEST_IMAGE = 50_000_000  # pixels
_ROWS = 500
_SHARD_BARS = 200


def rebuild_page(
    name: str,
    manifest: Manifest,
    keys: dict[str, KeySummary],
    schema: Schema,
    paths: Sequence[str],
    samples: list[Sample],
) -> str:
    splits = manifest["splits"]
    dropped = sum(manifest["dropped"].values())
    written = sum(split["records"] for split in splits.values())
    # Keys that the manifest leaves out as ids are as private as samples.
    charts = {split: summary for split, summary in keys.items() if samples or splits[split]["keys"]}
    return render(
        name,
        schema,
        paths,
        samples,
        charts,
        # Rows that moved as Arrow were not profiled.
        [
            phrases.FeatureRow(phrases.printable(column), phrases.printable(kind), "", "", "", "")
            for column, kind in manifest["schema"].get("arrow", {}).items()
        ],
        figures={"read": manifest["read"], "extra copies": manifest["copies"], "dropped": dropped, "written": written},
        warnings=manifest["warnings"],
        manifest=manifest,
        shards={
            split: [(s["path"], s["records"], s["bytes"]) for s in entry["shards"]] for split, entry in splits.items()
        },
    )


def render(
    name: str,
    schema: Schema,
    paths: Sequence[str],
    samples: list[Sample],
    charts: dict[str, KeySummary],
    columns: Sequence[phrases.FeatureRow] = (),
    **sections: Any,
) -> str:
    files = resources.files("tfrebuild.core.report")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "number": "{:,}".format,
        "size": phrases.byte_size,
        "printable": phrases.printable,
        "damage": phrases.damage_line,
        "loss": phrases.loss_line,
    }
    return environment.from_string((files / "page.html.jinja").read_text("utf-8")).render(
        name=name,
        version=VERSION,
        style=(files / "page.css").read_text("utf-8"),
        kind=phrases.KINDS[schema.kind],
        features=columns or ([] if schema.foreign else phrases.feature_rows(schema, with_values=bool(samples))),
        drift=[] if schema.foreign else phrases.drift(schema, paths),
        reasons=phrases.DROP_REASONS,
        samples=[_card(sample) for sample in samples],
        charts={title: key_chart(summary) for title, summary in charts.items()},
        most_rows=_ROWS,
        most_bars=_SHARD_BARS,
        **sections,
    )


def _card(sample: Sample) -> dict[str, Any]:
    features = sample if isinstance(sample, dict) else {"payload": [sample]}
    firsts = (value[0] if isinstance(value, tuple) and value else value for value in features.values())
    images = [values[0] for values in firsts if isinstance(values, list) and values and _native.describe(values[0])[1]]
    rows = [(phrases.printable(name), as_text(value)) for name, value in features.items()]
    return {"rows": rows[:40], "thumbnails": [thumbnail for image in images[:2] if (thumbnail := _thumbnail(image))]}


def _thumbnail(data: bytes) -> str | None:
    from PIL import Image  # only when there are images

    _, size, _ = _native.describe(data)
    if not size or size[0] * size[1] > _LARGEST_IMAGE:
        return None
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "GIF"]) as image,
        ):
            image.thumbnail((_THUMBNAIL, _THUMBNAIL))
            image.convert("RGB").save(small := io.BytesIO(), "JPEG", quality=80)
    except (OSError, ValueError, SyntaxError):
        return None  # the card still says what the bytes claim to be
    return base64.b64encode(small.getvalue()).decode()
