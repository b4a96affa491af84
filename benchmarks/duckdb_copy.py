"""Copies CSV or JSON lines to Parquet with DuckDB.

usage: duckdb_copy.py IN_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path

import duckdb

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True)
    files = f"{source}/*{next(source.iterdir()).suffix}"
    duckdb.execute(f"COPY (FROM '{files}') TO '{out}/all.parquet' (COMPRESSION zstd)")
