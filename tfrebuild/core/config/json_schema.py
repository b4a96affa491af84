"""The config's JSON Schema, for editors. It allows the short forms too, which pydantic's own would not."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tfrebuild.core.config.base import Function, as_list, number_as_text
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import CONTENTS, Config, Declaration, Output

_TEXT: JsonSchemaValue = {"type": "string"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_SHORT_FORMS = {Input: [_TEXT, {"type": "array", "items": _TEXT}], Output: [_TEXT]}
_NARROWER: dict[type, dict[str, JsonSchemaValue]] = {
    Function: {"python": {"type": "string", "pattern": ".:."}},
    Declaration: {"as": {"enum": [*CONTENTS, None]}},
    Output: {"shard_size": {"type": ["integer", "string", "null"]}},
}
_SECTIONS = {
    "input": "Files, folders or globs to read: local, gs:// or s3://.",
    "schema": "What features hold, and what to do where their types conflict.",
    "sample": "A share of the records, or a number of them, in each split.",
    "join": "Adds the columns of a table to the records, by key.",
    "derive": "New features, or new values for old ones.",
    "prune": "Drops items from parallel lists, such as boxes.",
    "filter": "Keeps the records for which this holds.",
    "exclude": "Drops the records whose key is in another dataset or a table.",
    "dedupe": "Keeps the first of equal records, or of those with one value of this key.",
    "split": "Divides train into new splits or folds.",
    "resample": "Balances or weighs the records, by dropping and copying.",
    "images": "Resizes or re-encodes images, by feature.",
    "map": "A Python function from a record to a record.",
    "columns": "Keeps, drops or renames features.",
    "output": "The folder to write, and its format.",
    "seed": "The same seed gives the same records in the same order.",
}


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Bounds that follow a validator keep pydantic's names, which mean nothing to an editor."""
        return {_BOUNDS.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        long, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is as_list:
            return {"anyOf": [long["items"], long]}
        return {"anyOf": [long, {"type": "number"}, {"type": "boolean"}]} if function is number_as_text else long

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        section = schema["cls"]
        long: JsonSchemaValue = super().model_schema(schema) | {"additionalProperties": False}
        long["properties"] |= _NARROWER.get(section, {})
        return {"anyOf": [*_SHORT_FORMS[section], long]} if section in _SHORT_FORMS else long

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_Generator)
    for key, description in _SECTIONS.items():
        schema["properties"][key]["description"] = description
    said = {"title": "tfrebuild config", "description": "Steps apply in a fixed order, whatever their order here."}
    return {"$schema": _Generator.schema_dialect, **schema, **said}
