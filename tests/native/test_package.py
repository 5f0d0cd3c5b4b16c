"""The CMake package, its example, and the checks that are written in C++."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.cpp import build
from tt_tensor.serialization import schema

ROOT = Path(__file__).parents[2]
GENERATED = ROOT / "tt_tensor" / "serialization" / "tensorbin_generated.h"


@pytest.fixture(scope="module")
def convert_weight(tmp_path_factory):
    return build(ROOT / "examples" / "cpp", tmp_path_factory.mktemp("example")) / "convert_weight"


def test_the_checks_in_cpp_pass(programs, tmp_path):
    done = subprocess.run([programs / "check_interface"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.fullmatch(r"[1-9]\d+ passed, 0 failed\n", done.stdout)


def test_the_example_writes_the_file_that_python_writes(convert_weight, tmp_path):
    matrix = np.random.default_rng(0).standard_normal((100, 70), np.float32)
    source, ours, pythons = (tmp_path / f"{name}.tensorbin" for name in ("source", "ours", "pythons"))
    tt.dump_tensor(source, tt.from_numpy(matrix))
    printed = subprocess.check_output([convert_weight, source, ours], text=True)
    mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=-1)
    tt.dump_tensor(pythons, tt.from_numpy(matrix.T, tt.bfloat8_b, mesh_mapper=mapper))
    assert ours.read_bytes() == pythons.read_bytes()
    assert printed.splitlines() == [f"device (0, {column}): 6528 bytes in pages of 1088" for column in (0, 1)]


@pytest.mark.parametrize(("shape", "message"), [((5, 4), "pad it to 6"), ((2, 2, 2), "give it a float32 matrix")])
def test_the_example_refuses_what_it_cannot_shard(convert_weight, tmp_path, shape, message):
    tt.dump_tensor(tmp_path / "in.tensorbin", tt.from_numpy(np.ones(shape, np.float32)))
    done = subprocess.run([convert_weight, "in.tensorbin", "out.tensorbin"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert message in done.stderr.decode()
    assert not (tmp_path / "out.tensorbin").exists()


def test_the_example_does_not_replace_its_source(convert_weight, tmp_path):
    source = tmp_path / "in.tensorbin"
    tt.dump_tensor(source, tt.from_numpy(np.ones((4, 4), np.float32)))
    before = source.read_bytes()
    done = subprocess.run([convert_weight, source, "./in.tensorbin"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, source.read_bytes()) == (1, before)
    assert b"another name" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs ldd")
def test_the_example_needs_no_python(convert_weight):
    names = [line.split()[0] for line in subprocess.check_output(["ldd", convert_weight], text=True).splitlines()]
    assert "libtt_tensor.so" in names
    assert not [name for name in names if "python" in name]


def as_flatc_reads(field):
    """The C++ type of a field's getter, and whether the verifier requires the field."""
    scalars = {"bool": "bool", "ubyte": "uint8_t", "ushort": "uint16_t", "int": "int32_t", "uint": "uint32_t"}
    kind = "void" if field.type in schema.UNIONS else scalars.get(field.type, field.type)
    if field.limit:
        kind = f"Vector<Offset<{kind}>>" if field.type in schema.TABLES else f"Vector<{kind}>"
    return kind, field.required


def test_the_header_that_flatc_wrote_reads_each_field_as_the_schema_says():
    text = re.sub(r"const |(::flatbuffers|tt_tensor::schema)::", "", GENERATED.read_text())
    assert text.startswith("// automatically generated")
    for name, fields in schema.TABLES.items():
        body = re.search(rf"struct {name} FLATBUFFERS_FINAL_CLASS(.*?)\n\}};", text, re.DOTALL)[1]
        for field in fields:
            kind = re.search(rf"(\S+) \*?{field.name}\(\) \{{", body)[1]
            required = f"VerifyOffsetRequired(verifier, VT_{field.name.upper()})" in body
            assert (kind, required) == as_flatc_reads(field), (name, field.name)


def test_the_header_that_flatc_wrote_is_that_of_the_schema():
    text = GENERATED.read_text()
    tables = re.findall(r"struct (\w+) FLATBUFFERS_FINAL_CLASS : private(.*?)\n\};", text, re.DOTALL)
    places = {name: dict(re.findall(r"VT_(\w+)(?<!_TYPE) = (\d+)", body)) for name, body in tables}
    enums = re.findall(r"enum class (\w+) .*?\{(.*?)\}", text, re.DOTALL)
    codes = {name: dict(re.findall(r"(\w+) = (\d+)", body)) for name, body in enums if name not in schema.UNIONS}
    way_out = "run the flatc command in CONTRIBUTING.md"
    assert places == {
        name: {field.name.upper(): str(4 + 2 * field.slot) for field in fields}
        for name, fields in schema.TABLES.items()
    }, way_out
    assert codes == {
        name: {member: str(code) for member, code in enum.codes.items()} for name, enum in schema.ENUMS.items()
    }, way_out
