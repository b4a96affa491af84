"""`chat`: a conversation's token ids in the model's own format, and labels that hide all but the assistant's turns."""

import hashlib
import os
import threading
from collections.abc import Collection
from datetime import date
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any, ClassVar

import jinja2
import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Path, Section
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion, RecordStep, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, DataError, RowError
from tfrebuild.core.expressions.python.side_files import table_bytes
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.chat.labels import IGNORED, Labeller
from tfrebuild.core.steps.chat.messages import (
    ASSISTANT,
    Spelling,
    require_arguments_encoded_once,
    require_no_parts_as_text,
    require_parts_understood,
    tools_of,
    with_system_prompt,
)
from tfrebuild.core.steps.chat.model import TOKENIZER, ChatModel, model_files
from tfrebuild.core.steps.chat.opened import features_of, values_of
from tfrebuild.core.steps.chat.template import ChatError, Template
from tfrebuild.core.steps.chat.turns import TurnFinder, Turns
from tfrebuild.core.text import text_of
from tfrebuild.native import arrays
from tfrebuild.storage.local import Storage, absolute

_MADE = ("input_ids", "labels")
_LARGE_INPUT = 16 << 20  # bytes
_TODAY = date(2025, 1, 1)  # for a template that prints the date, which must not change the output from day to day


def _located(name: Any, info: ValidationInfo) -> Any:
    """Whatever is no folder here, and does not look like a path, is a name on the Hub."""
    if not isinstance(name, str | os.PathLike):
        return name
    path = absolute(os.fspath(name), (info.context or {}).get("folder", "."))
    is_path = not isinstance(name, str) or name.startswith((".", "/", "~")) or name.endswith(TOKENIZER)
    return path.removesuffix(f"/{TOKENIZER}") if is_path or os.path.isdir(path) else str(name).rstrip("/")


class ChatSpec(Section):
    packages = ("tokenizers",)
    messages: Name = "messages"
    tools: Name | None = None
    system: Name | None = None
    model: Annotated[Name, BeforeValidator(_located)] = Field(alias="with")
    template: Path | None = None
    variables: dict[Name, JsonValue] | None = None
    today: date | None = None
    fields: dict[Name, Name] | None = None
    roles: dict[Name, Name] | None = None


class Chat(RecordStep):
    spec_type = ChatSpec
    spec: ChatSpec
    writes = "computed"
    needs_settled_types = holds_gil = True
    reasons = ("no_assistant",)
    padding: ClassVar = {"labels": IGNORED}

    @property
    def _named(self) -> list[str]:
        return [self.spec.messages, *filter(None, [self.spec.tools])]

    def digests(self, storage: Storage) -> dict[str, str | None]:
        files = {f"{self.spec.model}/{file}": data for file, data in model_files(self.spec.model, storage).items()}
        if self.spec.template:
            files[self.spec.template] = table_bytes(self.spec.template, storage)
        return {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}

    def reads_whole(self, columns: Collection[str], storage: Storage) -> set[str]:
        return set(self._named)

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return False

    def prepare(self, setup: Setup, types: Types) -> None:
        spec = self.spec
        self._model = ChatModel.of(spec.model, model_files(spec.model, types.storage))
        # A small job is done on threads before processes could start.
        self.loads_model = sum(file.size for file in setup.source.dataset.files) > _LARGE_INPUT
        sources = self._model.templates
        try:
            if spec.template:
                sources = {"default": text_of(table_bytes(spec.template, types.storage))}
            self._templates = _Templates(self._model, sources, spec)
            self._templates.finders()
        except (jinja2.TemplateError, UnicodeError, RecursionError, SyntaxError) as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise ConfigError(
                f"{self.where}: the template of {spec.template or spec.model}{line}: {error}\n"
                "Mend it, or name another under `template`."
            ) from None
        if "default" not in sources:
            raise ConfigError(
                f"{self.where}: {spec.model} has no default chat template.\n"
                "Name the model's instruction-tuned form under `with`, or a Jinja file under `template`."
            )
        is_known = "eos_token" in self._model.variables or "eos_token" in (spec.variables or {})
        if not is_known and any("eos_token" in source for source in sources.values()):
            raise ConfigError(
                f"{self.where}: the template uses `eos_token`, and the files of {spec.model} name none, so a model "
                "would not learn to stop.\nGive it under `variables`."
            )

    def bind(self, types: Types) -> None:
        self._features = {name: features_of(name, types) for name in self._named}
        for key, features in zip(("messages", "tools"), self._features.values(), strict=False):
            types.read(f"{self.where}.{key}", features)
        if self.spec.tools in types.columns:  # it may be null in every record
            types.leaves.add(self.spec.tools)
        if self.spec.system:
            types.read(f"{self.where}.system", [self.spec.system])
            types.leaves.update({self.spec.system} & types.columns.keys())
        elif "system" in types.current_names():
            raise ConfigError(
                f"{self.where} would leave out the feature 'system', and the template may put its own prompt there.\n"
                "Add `system: system`; or, if it is no prompt, rename or drop it in a `columns` step before."
            )
        if "labels" in types.labels() and "input_ids" not in types.labels():
            raise ConfigError(
                f"{self.where} would overwrite the feature 'labels'.\nRename or drop it in a `columns` step before."
            )
        fields = self.spec.fields or {}
        content = next((given for given, meant in fields.items() if meant == "content"), "content")
        said = types.given.get(f"{self.spec.messages}/{content}")
        self._content_is_declared = bool(said and said.content == "text")
        self._targets = []
        for name in _MADE:
            types.sizes.pop(name, None)
            self._targets.append(types.put(name, Shape((FeatureId(name, False),), "int64", True), FeatureType()))

    def apply(self, batch: WorkingBatch) -> None:
        found = self._rendered(batch)
        batch.drop(np.array([turns is None for turns in found], bool), "no_assistant")
        chats = list(filter(None, found))
        for what in set().union(*(turns.left_out for turns in chats)):
            batch.stats.warnings.add(warnings.template_leaves_out(self.where, what))
        try:
            *made, counts = Labeller(self._model.tokenizer, self._model.added).encode(chats)
        except Exception as error:  # `tokenizers` raises the bare class
            place = batch.place(batch.rows[0])
            raise DataError(f"{self.where}: the tokenizer failed near here ({error}).\nCheck it.", place) from None
        lengths = np.zeros(len(batch.view.batch), np.int64)
        lengths[batch.rows] = counts
        for target, values in zip(self._targets, made, strict=True):
            batch.put(target, column_of(values, lengths, arrays.marked(batch.rows, len(lengths))))

    def _rendered(self, batch: WorkingBatch) -> list[Turns | None]:
        """None stands for a chat in which there is nothing to learn."""
        given = {name: values_of(name, each, batch.view, batch.rows) for name, each in self._features.items()}
        all_tools = given[self.spec.tools] if self.spec.tools else [None] * len(batch.rows)
        spelling = Spelling(self.spec.fields or {}, self.spec.roles or {})
        finders = self._templates.finders()
        found: list[Turns | None] = []
        prompts = batch.view.values(self.spec.system, batch.rows) if self.spec.system else [None] * len(batch.rows)
        chats = zip(batch.rows.tolist(), given[self.spec.messages], all_tools, prompts, strict=True)
        for row, chat, listed_tools, prompt in chats:
            try:
                messages = with_system_prompt(spelling.messages(chat), prompt)
                if self._content_is_declared:
                    require_no_parts_as_text(messages)
                tools = tools_of(listed_tools)
                finder = finders["tool_use" if tools is not None and "tool_use" in finders else "default"]
                turns = finder.find(messages, tools) if any(each["role"] == ASSISTANT for each in messages) else None
                if turns:
                    require_arguments_encoded_once(messages, turns.text)
                    require_parts_understood(messages, turns.text)
            except ChatError as error:
                raise RowError(row, f"{self.where}: {error}") from None
            found.append(turns if turns and turns.spans else None)
        return found

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.make(_MADE, [*chain(*self._features.values()), *filter(None, [self.spec.system])])

    def conclude(self, conclusion: Conclusion) -> None:
        if dropped := self.counted(conclusion, "no_assistant"):
            conclusion.warnings.append(warnings.no_assistant(self.where, dropped))


class _Templates:
    """Their sources, which travel with the job, and are compiled once for each thread that renders."""

    def __init__(self, model: ChatModel, sources: dict[str, str], spec: ChatSpec) -> None:
        self._sources = sources
        self._variables = model.variables | (spec.variables or {})
        self._today = spec.today or _TODAY
        self._stops = model.stops
        self._key = repr(vars(self))

    def finders(self) -> dict[str, TurnFinder]:
        compiled = _compiled(self._key, threading.get_ident())
        for name, source in self._sources.items():
            if name not in compiled:
                compiled[name] = TurnFinder(Template(source, self._variables, self._today), self._stops)
        return compiled


@lru_cache(64)
def _compiled(key: str, thread: int) -> dict[str, TurnFinder]:
    return {}


STEP = Chat
