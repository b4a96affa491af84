"""The rebuild as one DuckDB query, in a file of its own so that it does not wait for TensorFlow to load.

usage: duckdb_peer.py IN_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path

import duckdb

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True)
    duckdb.execute(f"CREATE VIEW passing AS FROM read_parquet('{source}/*') WHERE score < 0.9")
    duckdb.execute(
        f"""
        COPY (
          SELECT * EXCLUDE (number)
          FROM (
            SELECT passing.*, unnest(range(floor(copies + random())::BIGINT)) AS number
            FROM passing
            JOIN (SELECT label, avg(count(*)) OVER () / count(*) AS copies FROM passing GROUP BY label) USING (label)
          )
          ORDER BY random()
        ) TO '{out}/all.parquet' (COMPRESSION zstd)
        """
    )
