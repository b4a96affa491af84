"""The tars that img2dataset writes. Beside each are its statistics, and a table that also lists failed downloads."""

import re
from dataclasses import replace

from tfrebuild.core.inputs.layouts import plain
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.patterns import Match

_SHARD = re.compile(r"(.*/[0-9]+)\.(tar|tfrecord)")


def recognise(match: Match, search: Search) -> Claim | None:
    if search.section.format not in (None, "webdataset", "tfrecord"):
        return None
    paths = {file.path for file in match.files}
    stems = [shard[1] for path in paths if path.endswith((".tar", ".tfrecord")) and (shard := _SHARD.fullmatch(path))]
    if not any(f"{stem}_stats.json" in paths and f"{stem}.parquet" in paths for stem in stems):
        return None
    logs = {stem + end for stem in stems for end in ("_stats.json", ".parquet")}
    search.left_out.add_known([file for file in match.files if file.path in logs], "img2dataset's log of a shard")
    shards = replace(match, files=[file for file in match.files if file.path not in logs])
    return Claim("img2dataset", plain.files_of(shards, search))
