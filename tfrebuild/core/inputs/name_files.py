"""Class names from a file: an Object Detection label map, or a name on each line."""

from functools import cache
from typing import Any

from tfrebuild.core import limits
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.records.class_names import DisplayName, Names, Unnamed
from tfrebuild.core.text import text_of


def names_in(path: str, data: bytes) -> Names:
    try:
        text = text_of(data)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text.\nSave it as UTF-8.") from None
    names = _label_map(path, text) if path.lower().endswith(".pbtxt") else _lines(path, text)
    if not names:
        raise ConfigError(f"{path} lists no class.\nCheck that it was written completely.")
    return names


def _lines(path: str, text: str) -> Names:
    names = tuple(line.strip() for line in text.rstrip().replace("\r\n", "\n").replace("\r", "\n").split("\n"))
    if names == ("",):
        return ()
    if "" in names:
        raise ConfigError(
            f"{path}, line {names.index('') + 1} is empty, which leaves the later classes' numbers in doubt.\n"
            "Remove it, or name that class."
        )
    return names


def _label_map(path: str, text: str) -> Names:
    """A number that the map skips, as it usually does 0, is its own name."""
    from google.protobuf import text_format

    try:
        items = text_format.Parse(text, _label_map_type()(), allow_unknown_field=True).item
    except text_format.ParseError as error:
        raise ConfigError(f"{path} is not a label map ({error}).\nIt holds `item {{ id: 1 name: 'cat' }}`.") from None
    names: dict[int, str] = {}
    for item in items:
        if not item.HasField("id") or not 0 <= item.id < limits.CLASS_NAMES:
            raise ConfigError(f"{path}: {item.name!r} needs an id from 0 to {limits.CLASS_NAMES - 1:,}.\nGive it one.")
        name = item.display_name or item.name
        if item.display_name and item.name:
            name = DisplayName(name)
            name.name = item.name
        names.setdefault(item.id, name)
    return tuple(names.get(number) or Unnamed(number) for number in range(max(names, default=-1) + 1))


@cache
def _label_map_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    item = file.message_type.add(name="Item")
    item.field.add(name="name", number=1, type=field.TYPE_STRING)
    item.field.add(name="id", number=2, type=field.TYPE_INT64)
    item.field.add(name="display_name", number=3, type=field.TYPE_STRING)
    file.message_type.add(name="LabelMap").field.add(
        name="item", number=1, type=field.TYPE_MESSAGE, type_name="Item", label=field.LABEL_REPEATED
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("LabelMap"))
