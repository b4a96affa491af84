"""The command's quick start. It needs a fresh process, since the tests' own has loaded everything."""

import subprocess
import sys

SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
import pyarrow as pa
from tfrebuild.cli.startup import starting_quickly

with starting_quickly(lean=True):
    import apache_beam
    assert not {"pandas", "boto3", "google.auth"} & sys.modules.keys()
    assert ThreadPoolExecutor(1).submit(pa.scalar, "0").result().as_py() == "0"
import pandas
assert pa.array(pandas.Series([1.5, None])).to_pylist() == [1.5, None]
"""


def test_beam_loads_without_its_optional_modules_while_the_scan_can_use_them():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
