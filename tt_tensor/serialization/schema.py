"""`tensorbin.fbs` as Python values. This knows only as much of the schema language as that file uses."""

import functools
import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

PATH = os.path.join(os.path.dirname(__file__), "tensorbin.fbs")

SCALARS = {
    name: struct.Struct("<" + code)
    for name, code in {"bool": "?", "ubyte": "B", "ushort": "H", "int": "i", "uint": "I", "ulong": "Q"}.items()
}


class Field(NamedTuple):
    name: str
    type: str  # of the elements, for a vector
    slot: int  # a union's tag is in the slot before
    required: bool
    limit: int | None  # None unless it is a vector


class Enum(NamedTuple):
    type: str
    codes: dict[str, int]
    names: dict[int, str]


class Schema(NamedTuple):
    enums: dict[str, Enum]
    unions: dict[str, list[str]]  # the first member has the tag 1
    structs: dict[str, list[Field]]
    tables: dict[str, list[Field]]  # in the order of building


@functools.cache
def load() -> Schema:
    with open(PATH, encoding="utf-8") as file:
        text = re.sub(r"//.*", "", file.read())
    schema = Schema({}, {}, {}, {})
    for kind, name, head, body in re.findall(r"(enum|union|struct|table) (\w+)([^{]*)\{([^}]*)\}", text):
        if kind == "enum":
            codes = dict(_members(body))
            schema.enums[name] = Enum(head.strip(" :"), codes, {code: member for member, code in codes.items()})
        elif kind == "union":
            schema.unions[name] = [member for member, _ in _members(body)]
        elif kind == "struct":
            schema.structs[name] = list(_fields(body, schema))
        else:
            order = head.split('"')[1].split() if "build_order" in head else []
            fields = {field.name: field for field in _fields(body, schema)}
            schema.tables[name] = [fields.pop(child) for child in order] + list(fields.values())
    return schema


def _members(body: str) -> Iterator[tuple[str, int]]:
    code = -1
    for member in body.split(","):
        name, _, given = member.partition("=")
        code = int(given) if given else code + 1
        yield name.strip(), code


def _fields(body: str, schema: Schema) -> Iterator[Field]:
    slot = -1
    for name, vector, kind, attributes in re.findall(r"(\w+): (\[?)(\w+)([^;]*);", body):
        slot += 2 if kind in schema.unions else 1
        limit = int(attributes.partition("limit:")[2].rstrip(")")) if vector else None
        yield Field(name, kind, slot, "required" in attributes, limit)
