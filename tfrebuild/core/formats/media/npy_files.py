"""NumPy's `.npy` files as a column, with their dtype and shape."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import RAW_DTYPES, Declaration
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.raw.whole_files import for_each_path
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

MAGIC = np.lib.format.MAGIC_PREFIX
_HEADER_BYTES = 10_000  # the most that NumPy reads


def _not_an_array(path: str, error: Exception) -> DataError:
    return DataError(f"{path} is no whole array of numbers ({error}).\nSave it again with numpy.save.")


def _header(storage: Storage, path: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    file = io.BytesIO(storage.read(path, _HEADER_BYTES))
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
        if dtype.kind not in "biuf":
            raise ValueError(f"it holds {dtype}")
    except ValueError as error:
        raise _not_an_array(path, error) from None
    return shape, dtype.newbyteorder("=")


def array_type(storage: Storage, paths: Sequence[str]) -> Any:
    """One for all these files: nested lists, of fixed sizes where they agree. `datasets` opens no tensor type."""
    headers = dict(zip(for_each_path(lambda path: _header(storage, path), paths), paths, strict=True))
    (shape, dtype), *others = headers
    for other in (each for each in others if (len(each[0]), each[1]) != (len(shape), dtype)):
        raise DataError(
            f"{headers[shape, dtype]} holds {dtype} of the shape {shape}, and {headers[other]} {other[1]} of the shape "
            f"{other[0]}.\nGive all arrays one dtype, and the same number of axes."
        )
    kind = pa.from_numpy_dtype(dtype)
    is_tensor = all(shape) and not others
    for axis in reversed(range(len(shape))):
        is_fixed = (axis or is_tensor) and shape[axis] and all(other[axis] == shape[axis] for other, _ in others)
        kind = pa.list_(kind, shape[axis] if is_fixed else -1)
    return kind


def with_tensors(conversion: Conversion, label: str) -> Conversion:
    """Arrays of one shape are a feature of that shape, where other lists of lists would be a feature list."""
    kind = conversion.types.get(label)
    if not (kind and kind.sizes and all(kind.sizes)):
        return conversion
    types = conversion.types | {label: replace(kind, is_tensor=True)}
    return replace(conversion, types=types, inherited=conversion.inherited | {label: Declaration(shape=kind.sizes)})


def loaded(path: str, content: bytes) -> Array:
    try:
        array: Array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise _not_an_array(path, error) from None
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def without_header(path: str, content: bytes, name: str, said: Declaration) -> bytes:
    """Where the feature is declared to hold numbers, a `.npy` file gives its own."""
    if said.content not in RAW_DTYPES or not content.startswith(MAGIC):
        return content
    array = loaded(path, content)
    if array.dtype != said.content:
        raise DataError(
            f"{path} holds {array.dtype}, and {name!r} is declared as {said.content}.\nDeclare it `as: {array.dtype}`."
        )
    sizes = [size for size in array.shape if size != 1]
    declared = [size for size in said.shape or () if size != 1]
    if len(sizes) > 1 and len(declared) > 1 and sizes[1:] != declared[1:]:
        raise DataError(
            f"{path} has the shape {list(array.shape)}, and {name!r} is declared with {json.dumps(said.shape)}.\n"
            "Declare the file's shape, with null for a first size that varies."
        )
    return array.tobytes()


def array_column(values: list[Array], kind: Any) -> Arrow:
    """`kind` is what `array_type` gave."""
    if not values:
        return pa.nulls(0, kind)
    column = pa.array(np.concatenate(values, axis=None))
    shapes = np.array([value.shape for value in values], np.int64)
    for axis in reversed(range(shapes.shape[1])):
        column = arrays.nest(column, arrays.offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))))
    return column.cast(kind)
