"""What a file's name alone says of it."""

import posixpath
import re

from tfrebuild.core.formats.registry import all_formats

SIDECAR = re.compile(
    r"readme|licen[cs]e|.*\.(jsonl?|pbtxt|idx|index|tfindex|txt|pb|spec|md|html|ya?ml|csv|tsv|crc|py|ipynb|log)",
    re.IGNORECASE,
)
# What people write about data, and what their tools leave beside it. None of these is one of its records.
_HARMLESS = re.compile(
    r"(readme|licen[cs]es?|copying|copyright|changelog|changes|notice|authors|citation|contributing|credits|version)"
    r"([-_ ][\w -]*)?((\.\w+)?\.txt)?|(.*[-_.])?(checksums?|(md5|sha[0-9]*)(sums?)?)(\.txt)?|"
    r"requirements.*\.txt|makefile|dockerfile|success|done|"
    r"thumbs\.db|desktop\.ini|"
    r".*\.(md|rst|pdf|html?|rtf|docx?|tex|bib|cff|"  # documents
    r"py|pyc|ipynb|sh|bash|bat|ps1|r|m|js|"  # scripts
    r"ya?ml|toml|ini|cfg|conf|lock|dvc|log|cache|url|torrent|sig|asc|sfv|crc|"  # what tools keep
    r"pbtxt|textproto|proto|pb|spec|idx|index|tfindex|names|bed)",  # descriptions of records
    re.IGNORECASE,
)
ROBOFLOW_LABELS = re.compile(r"_(annotations|classes)\.")  # The underscore only sorts them before the images.
BY_CONTENT = [each for each in all_formats() if each.name_pattern]
SHARD = re.compile("|".join(["-[0-9]+-of-[0-9]+", *(each.name_pattern for each in BY_CONTENT)]), re.IGNORECASE)
_TITLES = [each.title for each in all_formats() if each.name_pattern or each.suffixes]
ANY_FORMAT = f"{', '.join(_TITLES[:-1])} or {_TITLES[-1]}"


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) or name == "@eaDir"  # where Synology's servers keep thumbnails


def is_sidecar(name: str) -> bool:
    """Beside files that are known by their content."""
    return is_hidden(name) or SIDECAR.fullmatch(name) is not None


def is_harmless(path: str) -> bool:
    name = posixpath.basename(path)
    return (is_hidden(name) and not ROBOFLOW_LABELS.match(name)) or _HARMLESS.fullmatch(name) is not None
