"""Replies follow the schemas that Pydantic and Zod write, as their validators or `jsonschema` judge it."""

import datetime
import decimal
import enum
import json
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import openai
import pydantic
import pytest
from conftest import CHATTER, Server


class Tide(enum.StrEnum):
    HIGH = "high"
    LOW = "lo.w"


class Lamp(pydantic.BaseModel, extra="forbid"):
    kind: Literal["lamp"] = "lamp"
    lit: bool = pydantic.Field(deprecated=True)


class Bell(pydantic.BaseModel, extra="forbid"):
    kind: Literal["bell"] = "bell"


def record(keys: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "propertyNames": keys, "additionalProperties": {"type": "boolean"}, **more}


def fixed(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


FEW = pydantic.Field(min_length=1, max_length=2)
PYDANTIC = [
    Annotated[Lamp | Bell, pydantic.Field(discriminator="kind")],
    Annotated[dict[Tide, bool], FEW],
    Annotated[dict[uuid.UUID, bool], FEW],
    Annotated[dict[datetime.date, bool], FEW],
    Annotated[dict[Annotated[str, FEW], bool], FEW],
    pydantic.UUID4,
    Annotated[pydantic.SecretStr, FEW],
    Annotated[decimal.Decimal, pydantic.WithJsonSchema({"anyOf": [{"const": 1}, {"pattern": r"^(?!^[-+.]*$)\d*$"}]})],
]
EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DURATION = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
ZOD = [
    record({"type": "string"}, maxProperties=0),
    record({"type": "string", "enum": ["a", "b"]}, required=["a", "b"]),
    record({"anyOf": [{"const": "a"}, {"type": "string", "pattern": "^k[0-9]$"}]}, minProperties=1, maxProperties=2),
    {"type": "string", "format": "email", "pattern": EMAIL, "maxLength": 12},
    {"type": "string", "format": "duration", "pattern": DURATION, "maxLength": 12},
    {"type": "string", "format": "e164", "pattern": r"^\+[1-9]\d{6,14}$"},
    {"type": "integer", "minimum": -3.4028234663852886e38, "maximum": 3.4028234663852886e38},
    {"anyOf": [{"not": {}}, {"type": "boolean"}]},
    record({"enum": ["a", "b", "c"]}, minProperties=3),
    record({"enum": ["a", "b", "c"]}, minProperties=2, required=["c"]),
    record({"const": "a"}, additionalProperties={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    # A reference may lead into a part that is rewritten.
    fixed(
        union={
            "oneOf": [fixed(kind={"const": 1}), fixed(kind={"const": 2})],
            "discriminator": {"propertyName": "kind"},
        },
        record=record({"enum": ["a"]}),
        tag={"$ref": "#/properties/union/oneOf/1/properties/kind"},
        key={"$ref": "#/properties/record/propertyNames"},
        value={"$ref": "#/properties/record/additionalProperties"},
    ),
    # A property may have the name of a keyword.
    {
        "type": "object",
        "properties": {"title": {"const": {"format": "x"}}, "not": {"type": "null"}},
        "required": ["title", "not"],
        "additionalProperties": False,
    },
]


@pytest.fixture(scope="module")
def server(start_for_module: Any) -> Server:
    return start_for_module(CHATTER, "--context", "1500")


def replies(server: Server, schema: dict[str, Any]) -> list[str]:
    response_format = {"type": "json_schema", "json_schema": {"name": "value", "schema": schema}}
    reply = server.chat(response_format=response_format, n=4, temperature=2, seed=1, max_tokens=150)
    return [choice.message.content for choice in reply.choices]


@pytest.mark.parametrize("kind", PYDANTIC)
def test_pydantic_reads_a_reply_to_its_schema(server: Server, kind: Any) -> None:
    adapter = pydantic.TypeAdapter(kind)
    for reply in replies(server, adapter.json_schema()):
        adapter.validate_json(reply)


@pytest.mark.parametrize("schema", ZOD)
def test_a_reply_follows_zods_schema(server: Server, schema: dict[str, Any]) -> None:
    for reply in replies(server, schema):
        jsonschema.validate(json.loads(reply), schema)


def test_zods_pattern_is_not_loosened_beside_another_format(server: Server) -> None:
    with pytest.raises(openai.BadRequestError):
        replies(server, {"type": "string", "format": "other", "pattern": DURATION})
