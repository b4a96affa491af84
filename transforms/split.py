"""The config's `split`."""

from functools import partial
from typing import Any

from tfrebuild.core.config import model
from tfrebuild.core.config.model import Config
from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.splitting import Grouped, Stratified, split_by_hash, split_by_name
from tfrebuild.transforms.apply import apply_task
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.rank import RankByKey
from tfrebuild.transforms.step import Step


def _by_name(existing: list[str], ledger: Ledger, progress: Progress) -> Ledger:
    return ledger.after(Stage.SPLIT, partial(split_by_name, existing))


def _by_hash(spec: model.Split, seed: int, ledger: Ledger, progress: Progress) -> Ledger:
    return ledger.after(Stage.SPLIT, partial(split_by_hash, spec, seed))


class Split(Step):
    """Divides train. Takes the keys of the config's `split` as arguments."""

    section = "split"

    def __init__(self, *, seed: int = 0, schema: dict[str, Any] | None = None, **split: Any) -> None:
        super().__init__(split, seed, schema)

    def on_ledgers(self, ledgers: Any, config: Config) -> Any:
        assert config.split is not None
        context = context_of(ledgers)
        if config.split.by:
            divided = apply_task(ledgers, "ByName", partial(_by_name, context.source.dataset.splits), Ledger)
        elif config.split.hash:
            divided = apply_task(ledgers, "ByHash", partial(_by_hash, config.split, config.seed), Ledger)
        else:
            step = (Grouped if config.split.group else Stratified)(config.split, config.seed)
            divided = ledgers | RankByKey(step, context.partitions())
        return with_context(divided, context)
