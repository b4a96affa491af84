"""Copies CSV or JSON lines to Parquet, or filters JSON lines, with DuckDB or Polars.

usage: table_peers.py JOB IN_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path


def duckdb_copy(files: str, out: Path) -> None:
    import duckdb

    duckdb.execute(f"COPY (FROM '{files}') TO '{out}/all.parquet' (COMPRESSION zstd)")


def duckdb_filter(files: str, out: Path) -> None:
    import duckdb

    duckdb.execute(f"COPY (FROM '{files}' WHERE \"copy\" = 0) TO '{out}/all.jsonl' (FORMAT json)")


def polars_copy(files: str, out: Path) -> None:
    import polars

    scan = polars.scan_csv if files.endswith(".csv") else polars.scan_ndjson
    scan(files).sink_parquet(out / "all.parquet", compression="zstd")


def polars_filter(files: str, out: Path) -> None:
    import polars

    polars.scan_ndjson(files).filter(polars.col("copy") == 0).sink_ndjson(out / "all.jsonl")


if __name__ == "__main__":
    source, out = map(Path, sys.argv[2:])
    out.mkdir(parents=True)
    globals()[sys.argv[1]](f"{source}/*{next(source.iterdir()).suffix}", out)
