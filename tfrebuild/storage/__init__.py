"""Files, wherever they lie: on the local disk, or in an object store."""
