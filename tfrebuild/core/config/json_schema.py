"""The config's JSON Schema, for editors. It allows the short forms too, which pydantic's own would not."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tfrebuild.core.config.base import Function, Section, as_list, number_as_text
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import CONTENTS, Config, Declaration, Output
from tfrebuild.core.config.steps import STEPS, TOP_LEVEL, step_class

_TEXT: JsonSchemaValue = {"type": "string"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_TEXTS: list[JsonSchemaValue] = [_TEXT, {"type": "array", "items": _TEXT}]
_SHORT_FORMS = {Input: _TEXTS, Output: [_TEXT], step_class("explode").spec_type: _TEXTS}
_NARROWER: dict[type, dict[str, JsonSchemaValue]] = {
    Function: {"python": {"type": "string", "pattern": ".:."}},
    Declaration: {"as": {"enum": [*CONTENTS, None]}},
    Output: {"shard_size": {"type": ["integer", "string", "null"]}},
}
_SECTIONS = {
    "input": "Files, folders or globs to read: local, gs:// or s3://.",
    "schema": "What features hold, and what to do where their types conflict.",
    "steps": "What to do to the records, in this order. Any step may repeat.",
    "columns": STEPS["columns"],
    "cache": "A folder that keeps finished work between runs.",
    "fitted": "An earlier output, whose figures and vocabularies are applied in place of learning new ones.",
    "output": "The folder to write, and its format.",
    "seed": "The same seed gives the same records in the same order.",
}


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Bounds that follow a validator keep pydantic's names, which mean nothing to an editor."""
        return {_BOUNDS.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        long = super().function_before_schema(schema)
        function = schema["function"]["function"]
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
    def fields(names: Iterable[str]) -> dict[str, Any]:
        return {name: (step_class(name).spec_type | None, Field(None, description=STEPS[name])) for name in names}

    step: Any = create_model("Step", __base__=Section, **fields(STEPS))
    whole = create_model("Config", __base__=Config, steps=(list[step] | None, None), **fields(TOP_LEVEL))
    schema = whole.model_json_schema(schema_generator=_Generator)
    schema["$defs"]["Step"] |= {"minProperties": 1, "maxProperties": 1}
    for key, description in _SECTIONS.items():
        schema["properties"][key]["description"] = description
    return {"$schema": _Generator.schema_dialect, **schema, "title": "tfrebuild config"}
