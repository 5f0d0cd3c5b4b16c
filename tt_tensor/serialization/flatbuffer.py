"""FlatBuffers of the schema, to and from plain values.

A table or struct is a dict, a vector a list, an enum its member's name, and a union `(member's name, value)`.
"""

from collections.abc import Callable
from typing import Any

import flatbuffers
from flatbuffers import number_types

from tt_tensor.errors import FormatError
from tt_tensor.serialization.schema import ENUMS, SCALARS, STRUCTS, TABLES, UNIONS, Field

Table = dict[str, Any]

_FLAGS = {
    "bool": number_types.BoolFlags,
    "ubyte": number_types.Uint8Flags,
    "ushort": number_types.Uint16Flags,
    "int": number_types.Int32Flags,
    "uint": number_types.Uint32Flags,
    "ulong": number_types.Uint64Flags,
}
_REFERENCE_SIZE = 4


def build(root: Table) -> bytes:
    """Return the bytes that ttnn's builder gives for `root`."""
    writer = _Writer()
    writer.builder.Finish(writer.table("Root", root))
    return bytes(writer.builder.Output())


def parse(buffer: bytes) -> Table:
    """Return the root table of `buffer`, which may be damaged in any way."""
    reader = _Reader(buffer)
    return reader.table("Root", reader.follow(0))


def revision_of(buffer: bytes) -> int:
    """Return the root's revision alone, since a later one may lay out the rest in any way."""
    reader = _Reader(buffer)
    (field,) = (field for field in TABLES["Root"] if field.name == "revision")
    place = reader.slots_of(reader.follow(0))(field.slot)
    return 0 if place is None else reader.scalar(field.type, place)


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()

    def table(self, kind: str, values: Table) -> int:
        # (size, slot, scalar type or None for a reference, value); children are built on the way.
        slots: list[tuple[int, int, str | None, int]] = []
        for field in TABLES[kind]:
            value: Any = values.get(field.name)
            if value is None:
                continue
            member = field.type
            if member in UNIONS:
                member, value = value
                slots.append((1, field.slot - 1, "ubyte", UNIONS[field.type].index(member) + 1))
            elif enum := ENUMS.get(member):
                member, value = enum.type, enum.codes[value]
            if field.limit is not None:
                slots.append((_REFERENCE_SIZE, field.slot, None, self.vector(member, value)))
            elif member in SCALARS:
                slots.append((SCALARS[member].size, field.slot, member, value))
            else:
                child = self.struct if member in STRUCTS else self.table
                slots.append((_REFERENCE_SIZE, field.slot, None, child(member, value)))
        self.builder.StartObject(1 + max((slot for _, slot, _, _ in slots), default=0))
        # Widest first and then last first, as the code that flatc generates for C++ adds them.
        for _, slot, scalar, value in sorted(slots, reverse=True):
            if scalar is None:
                self.builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            else:
                self.builder.PrependSlot(_FLAGS[scalar], slot, value, 0)
        return int(self.builder.EndObject())

    def vector(self, kind: str, values: list[Any]) -> int:
        if kind in SCALARS:
            self.builder.StartVector(SCALARS[kind].size, len(values), SCALARS[kind].size)
            for value in reversed(values):
                self.builder.Prepend(_FLAGS[kind], value)
        else:
            children = [self.table(kind, value) for value in values]
            self.builder.StartVector(_REFERENCE_SIZE, len(children), _REFERENCE_SIZE)
            for child in reversed(children):
                self.builder.PrependUOffsetTRelative(child)
        return int(self.builder.EndVector())

    def struct(self, kind: str, values: Table) -> int:
        for field in reversed(STRUCTS[kind]):
            self.builder.Prepend(_FLAGS[field.type], values[field.name])
        return int(self.builder.Offset())


class _Reader:
    """Checks every position, which the `flatbuffers` package's own reader does not.

    The work is bounded, since no table of the schema contains itself and every vector has a limit.
    """

    def __init__(self, buffer: bytes) -> None:
        self.buffer = buffer

    def scalar(self, kind: str, at: int) -> int:
        layout = SCALARS[kind]
        if not 0 <= at <= len(self.buffer) - layout.size or at % layout.size:
            raise FormatError(f"the header of {len(self.buffer)} bytes is damaged: it points to its byte {at}")
        value: int = layout.unpack_from(self.buffer, at)[0]
        return value

    def follow(self, at: int) -> int:
        return at + self.scalar("uint", at)

    def slots_of(self, at: int) -> Callable[[int], int | None]:
        """Return what finds the place of each slot of the table at `at`, or None for an absent field."""
        vtable = at - self.scalar("int", at)
        slots = self.scalar("ushort", vtable) // 2 - 2

        def find(slot: int) -> int | None:
            offset = self.scalar("ushort", vtable + 4 + 2 * slot) if slot < slots else 0
            return at + offset if offset else None

        return find

    def table(self, kind: str, at: int) -> Table:
        find = self.slots_of(at)
        values: Table = {}
        for field in TABLES[kind]:
            place = find(field.slot)
            value: Any = None
            if enum := ENUMS.get(field.type):
                code = 0 if place is None else self.scalar(enum.type, place)
                value = _named(enum.names, code, field)
            elif field.limit is None and field.type in SCALARS:
                value = 0 if place is None else self.scalar(field.type, place)
            elif place is None:
                if field.required:
                    raise FormatError(f"the header is damaged: its {kind} table has no {field.name}")
            elif field.limit is not None:
                value = self.vector(field, field.limit, self.follow(place))
            elif field.type in UNIONS:
                value = self.union(field, find(field.slot - 1), self.follow(place))
            else:
                value = self.table(field.type, self.follow(place))
            values[field.name] = value
        return values

    def vector(self, field: Field, limit: int, at: int) -> list[Any]:
        count = self.scalar("uint", at)
        if count > limit:
            raise FormatError(f"the header's {field.name} has {count} entries, and the limit is {limit}")
        if field.type in SCALARS:
            return [self.scalar(field.type, at + 4 + SCALARS[field.type].size * index) for index in range(count)]
        return [self.table(field.type, self.follow(at + 4 + _REFERENCE_SIZE * index)) for index in range(count)]

    def union(self, field: Field, tag_at: int | None, at: int) -> tuple[str, Table]:
        tag = 0 if tag_at is None else self.scalar("ubyte", tag_at)
        member = _named(dict(enumerate(UNIONS[field.type], 1)), tag, field)
        return member, self.struct(member, at) if member in STRUCTS else self.table(member, at)

    def struct(self, kind: str, at: int) -> Table:
        values = {}
        for field in STRUCTS[kind]:
            values[field.name] = self.scalar(field.type, at)
            at += SCALARS[field.type].size
        return values


def _named(names: dict[int, str], code: int, field: Field) -> str:
    if code not in names:
        raise FormatError(f"the header's {field.name} has the unknown code {code}: it is damaged, or from a newer ttnn")
    return names[code]
