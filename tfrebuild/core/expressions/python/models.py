"""A model as a step's function: a class, or a Beam `ModelHandler`. It is loaded where it is first called."""

import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

_HANDLER_BATCH = 64  # records, where neither the config nor the handler says


def is_handler(value: Any) -> bool:
    """By its methods, since the core does not import Beam."""
    return hasattr(value, "load_model") and hasattr(value, "run_inference")


def is_model(value: Any) -> bool:
    """A class such as `dict`, whose instances cannot be called, is a function like any other."""
    return is_handler(value) or (inspect.isclass(value) and any("__call__" in vars(each) for each in value.__mro__))


def batch_size_of(handler: Any) -> int:
    wanted: dict[str, Any] = {} if inspect.isclass(handler) else getattr(handler, "batch_elements_kwargs", dict)()
    return int(wanted.get("max_batch_size") or max(_HANDLER_BATCH, wanted.get("min_batch_size") or 0))


class Handed:
    """A handler that was given as an object, in a form that passes for a function in a config."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler
        self.__module__ = type(handler).__module__
        self.__name__ = self.__qualname__ = type(handler).__name__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "handler":
            raise AttributeError(name)
        return getattr(self.handler, name)

    def __call__(self) -> Any:
        return self.handler


@dataclass
class _Slot:
    run: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    model: Any = None


_slots: dict[str, _Slot] = {}  # of this process, by step; the next run's model takes the place of the last
_choosing = threading.Lock()


def loaded_once(source: Any, step: str, run: str) -> Callable[[Any], Any]:
    """A function that calls this process's model. Threads take turns, since few models are safe for several."""
    with _choosing:
        if step not in _slots or _slots[step].run != run:
            _slots[step] = _Slot(run)
        slot = _slots[step]

    def call(given: Any) -> Any:
        with slot.lock:
            if slot.model is None:
                made: Any = source() if inspect.isclass(source) else source
                slot.model = _Inference(made) if is_handler(made) else made
            return slot.model(given)

    return call


class _Inference:
    """From a list of records to the same records with what a handler made of each."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler
        self._before = list(getattr(handler, "get_preprocess_fns", tuple)())
        self._after = list(getattr(handler, "get_postprocess_fns", tuple)())
        getattr(handler, "set_environment_vars", tuple)()
        self._model = handler.load_model()

    def __call__(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        examples = [dict(record) for record in records]
        for function in self._before:
            examples = list(map(function, examples))
        results = list(self._handler.run_inference(examples, self._model, {}))
        if len(results) != len(records):
            raise ValueError(f"run_inference gave {len(results):,} results for {len(records):,} records")
        for function in self._after:
            results = list(map(function, results))
        return [record | _features(result) for record, result in zip(records, results, strict=True)]


def _features(result: Any) -> dict[str, Any]:
    result = getattr(result, "inference", result)  # of a PredictionResult
    named = result if isinstance(result, Mapping) else {"inference": result}
    return {
        name: value.detach().cpu().numpy()[()] if hasattr(value, "detach") else value for name, value in named.items()
    }
