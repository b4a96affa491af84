"""What the owner of an output has put into it is never lost when it is replaced."""

import hashlib
import json
import posixpath
from contextlib import suppress

from tfrebuild.core.errors import ConfigError, DataError, listed
from tfrebuild.core.inputs.card import CARD
from tfrebuild.core.inputs.manifest import (
    COMMITTING,
    MANIFEST,
    SIDE_FOLDERS,
    Manifest,
    is_tfds_file,
    read_manifest,
    shards_of,
)
from tfrebuild.core.outputs.edited_card import Blocks, updated_card
from tfrebuild.core.outputs.hugging_face import card_blocks
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import Storage

SCHEMA = "schema.pbtxt"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # that file managers leave


def document_digests(documents: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(documents.items())}


def schema_document(fields: Fields) -> bytes:
    # Slow to import, so it is kept out of the start-up, during which the disk stands idle.
    from tfrebuild.core.outputs.tfmd import schema_text

    return schema_text(fields).encode(errors="backslashreplace")


def _read(storage: Storage, path: str) -> bytes | None:
    with suppress(FileNotFoundError):  # another attempt at the commit may remove it at any time
        return storage.read(path) if storage.stat(path) else None
    return None


def _manifest(storage: Storage, folder: str) -> Manifest | None:
    with suppress(DataError, FileNotFoundError):
        return read_manifest(storage, folder)
    return None


def card_in(storage: Storage, output: str) -> str | None:
    card = _read(storage, f"{output}/{CARD}")
    return None if card is None else text_of(card, "surrogateescape")


def earlier_blocks(storage: Storage, output: str) -> list[Blocks]:
    """What tfrebuild may have written into the card there. Half way through a commit, the mark says it."""
    mark = (_read(storage, f"{output}/{COMMITTING}") or b"").partition(b"\n")[2]
    blocks: list[Blocks] = json.loads(mark) if mark.endswith(b"]") else []
    manifest = _manifest(storage, output)
    if manifest and (published := card_blocks(manifest)) not in blocks:
        blocks.append(published)
    return blocks


def require_nothing_lost(storage: Storage, output: str) -> None:
    if card := card_in(storage, output):
        updated_card(f"{output}/{CARD}", card, earlier_blocks(storage, output), {}, {})
    if not (manifest := _manifest(storage, output)):
        return
    if foreign := _foreign_files(storage, output, manifest):
        raise ConfigError(
            f"{output} holds {listed(foreign, 3)}, which tfrebuild did not write, in a folder that it replaces.\n"
            f"Move that elsewhere. Files beside {MANIFEST} are kept."
        )
    if edited := _edited_documents(storage, output, manifest):
        raise ConfigError(
            f"{listed(edited, 3)} in {output} changed after tfrebuild wrote it, and would be replaced.\n"
            f"Remove it, or give it another name beside {MANIFEST}, where it is kept."
        )


def _foreign_files(storage: Storage, output: str, manifest: Manifest) -> list[str]:
    shards = [*(shard for _, shard in shards_of(manifest)), *manifest.get("rejects", ())]
    ours = {*(shard["path"] for shard in shards), *manifest.get("vocabularies", ()), *manifest.get("documents", ())}
    folders = [f"{output}/{name}" for name in ("data", *SIDE_FOLDERS & manifest.keys())]
    paths = (file.path for folder in folders if storage.is_folder(folder) for file in storage.walk(folder))
    return sorted(
        name
        for path in paths
        if (name := path.removeprefix(f"{output}/")) not in ours
        and posixpath.basename(path) not in _LITTER
        and not is_tfds_file(manifest, output, path)
    )


def _edited_documents(storage: Storage, output: str, manifest: Manifest) -> list[str]:
    digests = manifest.get("documents")
    if digests is None:
        # This manifest has no digests. The documents were written before it, so only a later one can be edited.
        written = storage.stat(f"{output}/{MANIFEST}")
        schema = storage.stat(f"{output}/{SCHEMA}")
        if not (written and schema and schema.modified > written.modified):
            return []
        digests = document_digests({SCHEMA: schema_document(Fields.from_json(manifest["schema"]))})
    contents = {name: content for name in digests if (content := _read(storage, f"{output}/{name}")) is not None}
    return [name for name, digest in document_digests(contents).items() if digest != digests[name]]
