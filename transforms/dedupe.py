"""The config's `dedupe`."""

from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.selection.dedupe import FirstOfEach
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.rank import RankByKey
from tfrebuild.transforms.step import Step


class Dedupe(Step):
    """Keeps the first of equal records, or of those that share `key`: a feature or an expression."""

    section = "dedupe"

    def __init__(self, key: str | bool = True, *, schema: dict[str, Any] | None = None) -> None:
        super().__init__(key, schema=schema)

    def on_ledgers(self, ledgers: Any, config: Config) -> Any:
        context = context_of(ledgers)
        if not config.dedupe:
            return ledgers
        return with_context(ledgers | RankByKey(FirstOfEach(), context.partitions(per_record=True)), context)
