"""Where records have passengers, those are the rows that a writer gets, and each record is all that was computed."""

from collections.abc import Iterator

import pyarrow as pa

from tfrebuild.core.engine.edits.columns import finished
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.reading import current_batches
from tfrebuild.core.engine.selection.serialized import written_weights
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.records.passengers import as_types
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.native.arrays import Array, Arrow


def passenger_rows(
    ledger: Ledger, rows: Array, stored: Rows, resolved: Resolved
) -> Iterator[tuple[dict[str, Arrow], slice]]:
    """What `RowWriter.add` takes, each with its share of these ascending rows."""
    types = {column.name: column.type for column in stored.schema}
    weights = written_weights(ledger)[rows] if resolved.weight_name else None
    for batch, at in current_batches(ledger, rows):
        columns = as_types(batch.passengers, types, len(batch))
        records = finished(batch, resolved, None if weights is None else weights[at])
        yield (
            {"rows": pa.StructArray.from_arrays(list(columns.values()), list(types)), "computed": records.frames()},
            at,
        )
