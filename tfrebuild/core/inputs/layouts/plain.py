"""No layout: the files of a match are the data, but for their sidecars."""

import posixpath

from tfrebuild.core.inputs.file_names import is_sidecar
from tfrebuild.core.inputs.layouts.search import Search
from tfrebuild.core.inputs.left_out import BY_NAME
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.core.inputs.series import gaps
from tfrebuild.storage.local import FileInfo


def files_of(match: Match, search: Search) -> list[FileInfo]:
    files = search.raw.choose(match, match.files) or _without_sidecars(match, search)
    if match.form in ("folder", "series"):
        search.dataset.missing_shards += gaps((file.path for file in files), unless_elsewhere=True)
    return files


def _without_sidecars(match: Match, search: Search) -> list[FileInfo]:
    if match.form == "file":
        return match.files
    search.left_out.add_hidden(match.hidden_folders)
    if match.form == "glob" and is_sidecar(posixpath.basename(match.pattern)):
        return match.files
    sidecars = {file for file in match.files if is_sidecar(posixpath.basename(file.path))}
    search.left_out.add(sidecars, BY_NAME)
    return [file for file in match.files if file not in sidecars]
