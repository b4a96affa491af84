"""What `why` found, in plain words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrebuild.core.engine.ledger.trail import NOBODY, path_hash
from tfrebuild.core.errors import counted, shortened
from tfrebuild.core.inputs.manifest import DROP_REASONS
from tfrebuild.core.plan.plan import Plan
from tfrebuild.display.console import say, short_path
from tfrebuild.pipelines.why import Findings

MOST_STORIES = 20
_MOST_PLACES = 10
_RULE_CHARACTERS = 120
# What is said of the record that it lost to: where none, one or several of the values are known.
_MATCHES = {
    "duplicate": ("it is a duplicate of", "its {} is that of", "its {} are those of"),
    "near_duplicate": ("it is near", "its {} is near that of", "with {}, it is near"),
    "excluded": ("it matches", "its {} matches", "with {}, it matches"),
}
_REASONS = DROP_REASONS | {"items_dropped": "its items are in the remainder, which fills no pack"}


def show_stories(findings: Findings) -> None:
    teller = _Teller(findings)
    told = 0
    for table in findings.answer.tables:
        for row in range(len(table["step"])):
            fate = {name: column[row] for name, column in table.items()}
            say(teller.place(fate["identity"]), "bold")
            for line in teller.story(fate):
                say(f"  {line}")
            told += 1
    if not told:
        say("No record of the input is what was asked for.")
    elif rest := findings.answer.count - told:
        say(f"There {'is' if rest == 1 else 'are'} {counted(rest, 'more record')}. --json and --to give all.")


class _Teller:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._files = {path_hash(file.path): file for file in findings.files}

    def place(self, identity: Any) -> str:
        file, record, offset = identity.tolist()
        place = self._files[file].place(record, offset)
        return short_path(f"{place.path}, record {record}" if place.unit == "offset" else str(place))

    def story(self, fate: dict[str, Any]) -> Iterator[str]:
        positions = fate["positions"].as_py()
        yield from map(self._written, positions[:_MOST_PLACES])
        if len(positions) > _MOST_PLACES:
            yield f"and to {counted(len(positions) - _MOST_PLACES, 'more place')}"
        if not positions:
            yield self._dropped(fate)

    def _written(self, position: int) -> str:
        answer = self._findings.answer
        output = self._findings.config.output
        assert isinstance(answer.plan, Plan) and output is not None
        split, first = [pair for pair in answer.layout.first_positions().items() if pair[1] <= position][-1]
        starts = answer.layout.shard_starts()
        shard = int(np.searchsorted(starts, position, "right")) - 1
        path = short_path(f"{output.path}/{answer.plan.shard_names[shard]}")
        verb = "written" if self._findings.is_written else "would be written"
        return f"{verb} to {split}:{position - first}, which is record {position - starts[shard]} of {path}"

    def _dropped(self, fate: dict[str, Any]) -> str:
        reason, rule, evidence = (fate[name].as_py().decode() for name in ("reason", "rule", "evidence"))
        lines = evidence.split("\n") if evidence else []
        values = " and ".join(lines)
        if fate["step"] < 0:
            return f"skipped as it was read: {_REASONS[reason]}"
        step = self._findings.config.steps[fate["step"]]
        lead = f"dropped by step {fate['step']}, {step.name}"
        if fate["matched"][0] != NOBODY:
            return f"{lead}: {_MATCHES[reason][min(len(lines), 2)].format(values)} {self.place(fate['matched'])}"
        cause = _REASONS[reason]
        if step.name == "filter":
            given = step.spec.all[rule] if rule else step.spec
            text = f"`{shortened(given, _RULE_CHARACTERS)}`" if isinstance(given, str) else "the function's answer"
            cause = f"{text} is {'false' if reason == 'filter' else 'unknown'}"
        return f"{lead}{f', rule {rule}' if rule else ''}: {cause}{f', with {values}' if values else ''}"
