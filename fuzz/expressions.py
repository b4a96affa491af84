"""Any text is either an expression that evaluates, or is refused with one of our own errors."""

import sys

import atheris
import numpy as np
import pyarrow as pa

with atheris.instrument_imports(include=["tfrebuild.core.expressions"]):
    from tfrebuild.core.expressions.rules.rule import ExpressionRule
    from tfrebuild.core.expressions.syntax import parse

from tfrebuild.core.errors import ConfigError, RowError
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.stats import meanings

COLUMNS = {
    "n": [1, -(2**63), None, 2**63 - 1],
    "f": pa.array([0.5, float("nan"), float("inf"), None], pa.float32()),
    "s": [b"a_b c", b"\xff\0", None, "ß12".encode()],
    "ints": [[1, 2], [], None, [0]],
    "words": [["a", ""], None, [], ["7"]],
    "steps": [[[1], []], None, [], [[2, 3]]],
}
ENCODED = encode(pa.record_batch(COLUMNS), {}, Conversion())
BATCH = Batch.of_frames(ENCODED.data, ENCODED.starts)
ROWS = np.arange(len(BATCH))
LEAVES = [*COLUMNS, "absent", "_file", "_source", "0", "-1", "2", "0.1", "1e999", "9223372036854775807", "None", "True"]
LEAVES += ["''", "'_'", "b'\\xff'", "[]", "[1, 0.5]", "('a', 'b')"]
FORMS = [
    f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "//", "%", "**", "<", "==", ">=", "in", "not in", "and", "or")
]
FORMS += [f"{name}({{}})" for name in ("len", "min", "max", "sum", "abs", "int", "float", "floor", "not ", "-")]
FORMS += ["({} if {} else {})", "({})[{}]", "({})[{}:{}]", "({})[:{}]", "({} is None)", "max({}, {})", "({}).lower()"]
FORMS += ["({}).split()", "({}).split({})", "({}).split({}, {})", "({}).startswith({})", "({}).endswith({})"]
FORMS += [f"{name}({{}})" for name in ("hash", "str", "round", "log", "sqrt", "upper", "strip")]
FORMS += ["round({}, {})", "({}).strip({})", "({}).replace({}, {})", "({}).replace('_', '', {})", "matches({}, {})"]


def grammatical(data: atheris.FuzzedDataProvider, depth: int = 0) -> str:
    if depth > 4 or not data.ConsumeBool():
        return data.PickValueInList(LEAVES)
    form = data.PickValueInList(FORMS)
    return form.format(*(grammatical(data, depth + 1) for _ in range(form.count("{}"))))


def run(raw: bytes) -> None:
    data = atheris.FuzzedDataProvider(raw)
    text = grammatical(data) if data.ConsumeIntInRange(0, 3) else data.ConsumeUnicode(200)
    for use in ("verdicts", "weights", "keys"):
        try:
            rule = ExpressionRule(parse(text, "filter"))
            shapes = {
                name: Shape(tuple(meanings(name)), is_list=len(name) > 1 and name in COLUMNS) for name in rule.names
            }
            result = getattr(rule, use)(View.decode(BATCH, InputFile("a", 0, 0), shapes), ROWS)
            if use == "keys":
                assert len(result.plain()) == len(result.single(ROWS, "key")) == len(ROWS), text
            else:
                assert result[0].shape == result[1].shape == ROWS.shape and result[1].dtype == bool, text
        except (ConfigError, RowError):
            continue
        except Exception as error:
            error.add_note(text)
            raise


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
