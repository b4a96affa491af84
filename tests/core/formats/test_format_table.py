"""Every row of the table of formats is whole."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrebuild
from tfrebuild.core.config.formats import CODECS
from tfrebuild.core.formats.registry import format_by_suffix, format_named, recognise
from tfrebuild.core.formats.sniff import HEAD_BYTES


@pytest.mark.parametrize(("name", "codec"), [(name, codec) for name, codecs in CODECS.items() for codec in codecs])
def test_each_format_recognises_and_reads_what_it_writes(tmp_path, name, codec):

    pq.write_table(pa.table({"id": range(5)}), tmp_path / "in.parquet")
    output = {"path": tmp_path / "out", "format": name, "compression": codec, "shuffle": False}
    tfrebuild.rebuild({"input": tmp_path / "in.parquet", "output": output})
    (shard,) = (tmp_path / "out/data").iterdir()
    assert shard.name == f"train-00000-of-00001{format_named(name).suffix(codec)}"
    found = format_by_suffix(shard.name) or format_named(recognise(shard.read_bytes()[:HEAD_BYTES]).format)
    assert found.name == name
    assert [record.get("id", record.get("json/id")) for record in tfrebuild.records(shard)] == [0, 1, 2, 3, 4]


def test_a_format_without_a_row_is_an_error():
    with pytest.raises(tfrebuild.ConfigError, match=r"no file format 'parqet'\. Did you mean 'parquet'"):
        format_named("parqet")


def test_the_table_does_not_import_the_parquet_library():
    code = (
        "import sys; from tfrebuild.core.formats.registry import all_formats; all_formats();"
        "sys.exit('pyarrow.parquet' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
