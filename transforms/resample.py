"""The config's `resample`."""

from dataclasses import replace
from functools import partial
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.plan.prepare import resampled_splits
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.measure import Remainders
from tfrebuild.core.selection.resampling import Balanced, RarestLabel, Resampling, weigh
from tfrebuild.transforms.apply import apply_task
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.rank import RankByKey
from tfrebuild.transforms.step import Step


def _weigh(resampling: Resampling, ledger: Ledger, progress: Progress) -> Ledger:
    return ledger.after(Stage.RESAMPLE, partial(weigh, resampling))


class Resample(Step):
    """Gives each record its number of copies. Takes the keys of the config's `resample` as arguments."""

    section = "resample"

    def __init__(self, *, seed: int = 0, schema: dict[str, Any] | None = None, **resample: Any) -> None:
        super().__init__(resample, seed, schema)

    def on_ledgers(self, ledgers: Any, config: Config) -> Any:
        spec, context = config.resample, context_of(ledgers)
        assert spec is not None
        if spec.write_weight and context.rules is None:
            raise ConfigError("Resample does not edit records, so it has no write_weight.\nUse `tfrebuild.rebuild`.")
        splits = resampled_splits(context.config, context.input_splits)
        names = context.source.dataset.sidecars.names.after(context.computing.assigned if context.computing else ())
        listed = {label: said.names for label, said in config.types.features.items() if isinstance(said.names, tuple)}
        resampling = Resampling.of(spec, config.seed, splits, context.source.storage, names | listed)
        if spec.repeat_factor:
            ledgers = ledgers | "RarestLabel" >> RankByKey(RarestLabel(), context.partitions())
        if spec.balance:
            resampled = ledgers | "Balance" >> RankByKey(Balanced(resampling), context.partitions())
            for name in ("Stretches", "Records") if spec.measure and not spec.write_weight else ():
                resampled |= f"Measure{name}" >> RankByKey(
                    Remainders(by_record=name == "Records"), context.partitions()
                )
        else:
            resampled = apply_task(ledgers, "Weigh", partial(_weigh, resampling), Ledger)
        return with_context(resampled, replace(context, resampling=resampling))
