"""The config's `filter`."""

from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.transforms.step import Step


class FilterRecords(Step):
    """Keeps the records for which `filter` holds: an expression, or a function as in the config."""

    section = "filter"
    needs_order = False

    def __init__(self, filter: Any, *, schema: dict[str, Any] | None = None) -> None:
        super().__init__(filter, schema=schema)

    def on_ledgers(self, ledgers: Any, config: Config) -> Any:
        return ledgers  # evaluating the rule is all there is to it, so a rebuild leaves this to its scan
