"""The schema, the code that it drives, and the FlatBuffers compiler all agree."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tt_tensor as tt
from support.tensorbin import every_field, file_bytes, split
from tt_tensor.serialization import flatbuffer, schema
from tt_tensor.serialization.header import spec_table
from tt_tensor.serialization.schema import ENUMS, STRUCTS, TABLES, UNIONS, Field

FBS = Path(schema.__file__).with_name("tensorbin.fbs")
ONLY_READ = {("Shard2d", "logical"), ("Tile", "face_height"), ("Tile", "face_width"), ("Root", "revision")}


def declared(keyword):
    """Return the name, the attributes and the body of each such declaration in the .fbs file."""
    return re.findall(rf"{keyword} (\w+)([^{{]*)\{{([^}}]*)\}}", re.sub(r"//.*", "", FBS.read_text()))


def declared_codes(body):
    code = -1
    for member in body.split(","):
        name, _, given = member.partition("=")
        code = int(given) if given else code + 1
        yield name.strip(), code


def declared_fields(head, body):
    slot, fields = -1, {}
    for name, vector, kind, attributes in re.findall(r"(\w+): (\[?)(\w+)([^;]*);", body):
        slot += 2 if kind in UNIONS else 1
        limit = int(attributes.partition("limit:")[2].rstrip(")")) if vector else None
        fields[name] = Field(name, kind, slot, "required" in attributes, limit)
    order = head.split('"')[1].split() if "build_order" in head else []
    return [fields.pop(name) for name in order] + list(fields.values())


def test_the_python_tables_say_what_the_fbs_file_says():
    enums = {name: (head.strip(" :"), dict(declared_codes(body))) for name, head, body in declared("enum")}
    assert enums == {name: (enum.type, enum.codes) for name, enum in ENUMS.items()}
    assert {name: list(dict(declared_codes(body))) for name, _, body in declared("union")} == UNIONS
    assert {name: declared_fields(*rest) for name, *rest in declared("struct")} == STRUCTS
    assert {name: declared_fields(*rest) for name, *rest in declared("table")} == TABLES


def fields_in(kind, table):
    """Yield (kind of table, field, value) for all that a parsed or unbuilt table holds."""
    fields = {field.name: field for field in TABLES.get(kind, STRUCTS.get(kind))}
    for name, value in table.items():
        field = fields[name]
        yield kind, field, value
        if field.type in UNIONS:
            yield from fields_in(*value)
        elif field.type in TABLES and value is not None:
            for child in [value] if field.limit is None else value:
                yield from fields_in(field.type, child)


def test_every_field_of_the_schema_is_written_and_read_back(tmp_path):
    used = set()
    for tensor in every_field():
        root, _ = split(file_bytes(tensor))
        for kind, field, value in fields_in("Root", root):
            if ENUMS[field.type].codes[value] if field.type in ENUMS else value:
                used.add((kind, field.name))
        tt.dump_tensor(tmp_path / "t.tensorbin", tensor)
        loaded = tt.load_tensor(tmp_path / "t.tensorbin")
        assert (loaded.spec, loaded.tensor_topology()) == (tensor.spec, tensor.tensor_topology())
    known = {(kind, field.name) for kind, fields in (TABLES | STRUCTS).items() for field in fields}
    assert used == known - ONLY_READ


def test_the_writer_names_no_field_that_the_schema_lacks():
    written = {field.name for tensor in every_field() for _, field, _ in fields_in("Spec", spec_table(tensor.spec))}
    assert {"range_lockstep", "strategy", "transposed"} <= written


@pytest.mark.parametrize("name", ENUMS)
def test_enums_have_the_members_of_the_python_ones(name):
    assert ENUMS[name].codes.keys() - {"SYSTEM_MEMORY"} == getattr(tt, name).__members__.keys() - {"FP8_E4M3"}


def as_flatc_prints(kind, table):
    printed = {}
    for field in TABLES.get(kind, STRUCTS.get(kind)):
        value = table[field.name]
        if field.type in UNIONS:
            printed[field.name + "_type"], value = value[0], as_flatc_prints(*value)
        elif field.type in TABLES and isinstance(value, list):
            value = [as_flatc_prints(field.type, child) for child in value]
        elif field.type in TABLES and value is not None:
            value = as_flatc_prints(field.type, value)
        if value is not None:
            printed[field.name] = value
    return printed


@pytest.mark.skipif(not shutil.which("flatc"), reason="needs flatc, from the package flatbuffers-compiler")
def test_flatc_reads_and_writes_headers_as_we_do(tmp_path):
    def flatc(*arguments):
        subprocess.run(["flatc", *arguments], cwd=tmp_path, check=True, capture_output=True)

    # Old releases of flatc take a struct in a union only from a compiled schema.
    flatc("--binary", "--schema", FBS)
    for tensor in every_field():
        data = file_bytes(tensor)
        root, _ = split(data)
        (tmp_path / "ours.bin").write_bytes(data[8:])
        flatc("--json", "--strict-json", "--defaults-json", "--raw-binary", "tensorbin.bfbs", "--", "ours.bin")
        assert json.loads((tmp_path / "ours.json").read_text()) == as_flatc_prints("Root", root)
        flatc("--binary", "-o", "theirs", "tensorbin.bfbs", "ours.json")
        assert flatbuffer.parse((tmp_path / "theirs" / "ours.bin").read_bytes()) == root
