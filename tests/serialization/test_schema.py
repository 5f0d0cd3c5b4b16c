"""The schema, the code that it drives, and the FlatBuffers compiler all agree."""

import json
import shutil
import subprocess

import pytest

import tt_tensor as tt
from support.tensorbin import every_field, file_bytes, split
from tt_tensor.serialization import flatbuffer, schema
from tt_tensor.serialization.spec_tables import spec_table

SCHEMA = schema.load()
ONLY_READ = {("Shard2d", "logical"), ("Tile", "face_height"), ("Tile", "face_width")}


def fields_in(kind, table):
    """Yield (kind of table, field, value) for all that a parsed or unbuilt table holds."""
    fields = {field.name: field for field in SCHEMA.tables.get(kind, SCHEMA.structs.get(kind))}
    for name, value in table.items():
        field = fields[name]
        yield kind, field, value
        if field.type in SCHEMA.unions:
            yield from fields_in(*value)
        elif field.type in SCHEMA.tables and value is not None:
            for child in [value] if field.limit is None else value:
                yield from fields_in(field.type, child)


def test_every_field_of_the_schema_is_written_and_read_back(tmp_path):
    used = set()
    for tensor in every_field():
        root, _ = split(file_bytes(tensor))
        for kind, field, value in fields_in("Root", root):
            if SCHEMA.enums[field.type].codes[value] if field.type in SCHEMA.enums else value:
                used.add((kind, field.name))
        tt.dump_tensor(tmp_path / "t.tensorbin", tensor)
        loaded = tt.load_tensor(tmp_path / "t.tensorbin")
        assert (loaded.spec, loaded.tensor_topology()) == (tensor.spec, tensor.tensor_topology())
    declared = {(kind, field.name) for kind, fields in (SCHEMA.tables | SCHEMA.structs).items() for field in fields}
    assert used == declared - ONLY_READ


def test_the_writer_names_no_field_that_the_schema_lacks():
    written = {field.name for tensor in every_field() for _, field, _ in fields_in("Spec", spec_table(tensor.spec))}
    assert {"range_lockstep", "strategy", "transposed"} <= written


@pytest.mark.parametrize("name", SCHEMA.enums)
def test_enums_have_the_members_of_the_python_ones(name):
    assert SCHEMA.enums[name].codes.keys() - {"SYSTEM_MEMORY"} == getattr(tt, name).__members__.keys() - {"FP8_E4M3"}


def as_flatc_prints(kind, table):
    printed = {}
    for field in SCHEMA.tables.get(kind, SCHEMA.structs.get(kind)):
        value = table[field.name]
        if field.type in SCHEMA.unions:
            printed[field.name + "_type"], value = value[0], as_flatc_prints(*value)
        elif field.type in SCHEMA.tables and isinstance(value, list):
            value = [as_flatc_prints(field.type, child) for child in value]
        elif field.type in SCHEMA.tables and value is not None:
            value = as_flatc_prints(field.type, value)
        if value is not None:
            printed[field.name] = value
    return printed


@pytest.mark.skipif(not shutil.which("flatc"), reason="needs flatc, from the package flatbuffers-compiler")
def test_flatc_reads_and_writes_headers_as_we_do(tmp_path):
    def flatc(*arguments):
        subprocess.run(["flatc", *arguments], cwd=tmp_path, check=True, capture_output=True)

    # Old releases of flatc take a struct in a union only from a compiled schema.
    flatc("--binary", "--schema", schema.PATH)
    for tensor in every_field():
        data = file_bytes(tensor)
        root, _ = split(data)
        (tmp_path / "ours.bin").write_bytes(data[8:])
        flatc("--json", "--strict-json", "--defaults-json", "--raw-binary", "tensorbin.bfbs", "--", "ours.bin")
        assert json.loads((tmp_path / "ours.json").read_text()) == as_flatc_prints("Root", root)
        flatc("--binary", "-o", "theirs", "tensorbin.bfbs", "ours.json")
        assert flatbuffer.parse((tmp_path / "theirs" / "ours.bin").read_bytes()) == root
