"""What a part says about itself comes back as it was, and bytes of any other kind are no part."""

import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from judges import column, example, write

import tfrebuild
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.parts.notes import PartContents, PartNotes, contents_as_bytes, contents_of
from tfrebuild.core.engine.parts.store import PartStore
from tfrebuild.core.engine.passes.working_batch import Event
from tfrebuild.core.errors import Place
from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.storage.local import FileInfo, Storage


def test_notes_come_back_as_they_were():
    kinds = [pa.timestamp("ms", "UTC"), pa.decimal128(9, 2), pa.dictionary(pa.int8(), pa.string()), pa.null()]
    stats = EditStats(
        value_types={("x", kind) for kind in kinds},
        first_of_kind={"x": {"float": Place("caf\udce9.csv", np.int64(3), 9, "line")}},
        matched_rows={"": 1 << 100_000},
        unmatched_keys=(b"\xff\0",),
        matches={(2**64 - 1, True): b"a"},
        damage=[Damage("p", 1, 2, None, "cause", 1, True)],
        files_read={"a": FileInfo("a", 1, 2), "b": None},
    )
    event = Event(0, "filter", "", np.array([4, 5]), np.array([True, False]))
    places = {"size": np.array([7], np.uint32)}
    written = PartContents(np.empty(0, np.uint32), 7, places, PartNotes(np.arange(2), [event], [stats]))
    found = contents_of(contents_as_bytes(written))
    assert found.notes.stats == [stats]
    np.testing.assert_equal(tuple(found.notes.events[0]), tuple(event))
    np.testing.assert_array_equal(found.places["size"], places["size"], strict=True)


@pytest.mark.parametrize("form", ["pickle", "cut short", "empty"])
def test_a_part_whose_last_record_is_of_another_form_is_made_again(form):
    write("in", [example(id=1)])
    Path("rules.py").write_text("def twice(record): return {'y': 2 * record['id']}")
    config = {"input": "in", "map": {"python": "rules.py:twice"}, "output": "out", "cache": "cache"}
    tfrebuild.rebuild(config)
    (part,) = Path("cache").glob("*.part")
    store = PartStore(Storage(), "cache")
    contents = store.find(part.stem)
    last = {"pickle": pickle.dumps(contents), "cut short": contents_as_bytes(contents)[:-40], "empty": b""}[form]
    records = part.read_bytes()[: contents.size]
    part.write_bytes(records + Batch.of_payloads([part.stem.encode() + last]).data.tobytes())
    assert store.find(part.stem) is None
    tfrebuild.rebuild(config, overwrite=True)
    assert column("out", "y") == [2]
    assert store.find(part.stem) is not None
