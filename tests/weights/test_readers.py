import contextlib
import json
import struct
import sys
import types

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

import tt_tensor as tt
from support.llama import write_checkpoint, write_llama
from tt_tensor.checkpoint import Checkpoint, convert
from tt_tensor.weights.formats.safetensors_file import MAX_HEADER_SIZE, parse_header
from tt_tensor.weights.formats.stored import File
from tt_tensor.weights.location import parse_index

ONES = np.ones((2, 3), np.float32)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["F32", "U8", "", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "weight_map"]), inner),
    max_leaves=5,
)


def framed(header, payload=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + payload


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def assert_reads(source, weights):
    checkpoint = Checkpoint(source)
    assert set(checkpoint) == set(weights)
    for key, array in weights.items():
        read = checkpoint[key].read()
        assert (read.dtype, read.shape, read.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_reads_every_dtype_that_the_safetensors_package_writes(model):
    names = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"
    weights = {name: np.arange(15).reshape(3, 5).astype(name) for name in names.split()}
    weights |= {"scalar": np.array(3, np.float32), "empty": np.zeros((0, 4), np.float32)}
    write_checkpoint(model, weights)
    assert_reads(model, weights)
    assert_reads(model / "model.safetensors", weights)


def test_reads_shards_by_folder_by_index_and_with_no_index(model):
    weights = write_llama(model, layers=1, shards=3)
    assert_reads(model, weights)
    assert_reads(model / "model.safetensors.index.json", weights)
    (model / "model.safetensors.index.json").unlink()
    assert_reads(model, weights)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_refused_before_anything_is_written(model, out, indexed):
    write_llama(model, layers=1, shards=3)
    (model / "model-00002-of-00003.safetensors").unlink()
    if not indexed:
        (model / "model.safetensors.index.json").unlink()
    with pytest.raises(tt.FormatError, match=r"model-00002-of-00003.safetensors.* is missing"):
        convert(model, out)
    assert not out.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_json_files_may_be_saved_by_windows(model, encoding):
    weights = write_llama(model, layers=1, shards=2)
    for path in model.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert_reads(model, weights)
    assert Checkpoint(model).config["hidden_size"] == 256


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ('{"weight_map": {"a": "../outside.safetensors"}}', "no file within"),
        ('{"weight_map": {"a": "/outside.safetensors"}}', "no file within"),
        ('{"weight_map": {"a": 1}}', "no file within"),
        ('{"weight_map": {"b": "model.safetensors"}}', "'b' in model.safetensors, which lacks it"),
        ('{"weight_map": {"a": "x", "a": "y"}}', "'a' twice"),
        ('{"weight_map": {}}', "no tensors"),
        ('{"weights": {}}', "weight_map"),
        ("[]", "JSON object"),
        ("", "it is empty"),
        ('{"weight_map": {},}', "not valid JSON.*line 1"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_bad_index(model, index, message):
    write_checkpoint(model, {"a": ONES})
    (model / "model.safetensors.index.json").write_text(index)
    with pytest.raises(tt.FormatError, match=message):
        Checkpoint(model / "model.safetensors.index.json")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a safetensors file"),
        (b"<!DOCTYPE html>", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (framed({"a": entry()})[:20], "cut short within its header"),
        (framed({"a": entry()}, bytes(7)), "cut short"),
        (framed({"a": entry()}, bytes(9)), "bytes after its last tensor"),
        (framed({"a": entry(), "b": entry(offsets=(4, 12))}, bytes(12)), "'b' starts at"),
        (framed({"a": entry(offsets=(0, 4))}, bytes(4)), "'a': F32 of shape .2. takes 8"),
        (framed({"a": entry(7)}), "'a': its dtype 7"),
        (framed({"a": entry(shape=[-2])}), "not a list of sizes"),
        (framed({"a": entry(shape=[True, 2])}), "not a list of sizes"),
        (framed({"a": entry(offsets=[0])}), "not a start and an end"),
        (framed({"a": entry(shape=[0, 2**32], offsets=[0, 0])}), "past the limits"),
        (framed({"a": entry(shape=[0] + [2**31] * 3, offsets=[0, 0])}), "past the limits"),
        (framed({"a": entry(shape=[1] * 33, offsets=[0, 4])}, bytes(4)), "past the limits"),
        (framed({"a": 1}), "not an object"),
        (framed(b'{"\xff": 1}'), "not valid utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_safetensors_file(tmp_path, data, message):
    (tmp_path / "bad.safetensors").write_bytes(data)
    with pytest.raises(tt.FormatError, match=f"bad.safetensors: .*{message}"):
        Checkpoint(tmp_path / "bad.safetensors")


def test_an_index_may_have_64_mib_and_no_more():
    index = json.dumps({"weight_map": {"a": "a.safetensors"}}).encode()
    assert parse_index(index.ljust(64 << 20)) == {"a": "a.safetensors"}
    with pytest.raises(tt.FormatError, match="limit of 64 MiB"):
        parse_index(index.ljust((64 << 20) + 1))


def test_limits_of_a_header_from_both_sides():
    file = File("", 0, 0)
    header = json.dumps({"a": entry(shape=[1] * 32, offsets=[0, 4]), "b": entry("U8", [0, 2**32 - 1], [4, 4])})
    assert len(parse_header(framed(header.encode().ljust(MAX_HEADER_SIZE), bytes(4)), file)) == 2
    with pytest.raises(tt.FormatError, match="limit of 100 MiB"):
        parse_header(framed(header.encode().ljust(MAX_HEADER_SIZE + 1), bytes(4)), file)


def test_any_changed_byte_or_cut_gives_tensors_within_the_file_or_a_format_error():
    good = save({"a": ONES, "b": np.zeros(3, np.uint8)})
    changed = [good[:at] + bytes([byte]) + good[at + 1 :] for at in range(len(good)) for byte in b'\0\xff9-"[e']
    accepted = 0
    for data in changed + [good[:at] for at in range(len(good))]:
        with contextlib.suppress(tt.FormatError):
            for tensor in parse_header(data, File("", 0, 0)).values():
                np.ndarray(tensor.shape, tensor.dtype, data, tensor.offset)
            accepted += 1
    assert 0 < accepted < len(changed) / 2


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["dtype", "shape", "data_offsets"]), JSON)
def test_any_json_raises_only_format_errors(field, value):
    with contextlib.suppress(tt.FormatError):
        assert parse_header(framed({"a": entry() | {field: value}}, bytes(8)), File("", 0, 0)).keys() == {"a"}
    with contextlib.suppress(tt.FormatError):
        assert all(isinstance(name, str) for name in parse_index(json.dumps(value).encode()).values())


def test_folders_that_hold_no_checkpoint_or_two(model):
    model.mkdir()
    with pytest.raises(tt.FormatError, match="holds no"):
        Checkpoint(model)
    for name in "ab":
        (model / f"{name}.safetensors").write_bytes(save({"w": ONES}))
    with pytest.raises(tt.FormatError, match="'w' is in both"):
        Checkpoint(model)


def test_a_file_that_changes_after_planning_is_not_misread(model):
    checkpoint = Checkpoint(write_checkpoint(model, {"a": ONES}))
    write_checkpoint(model, {"_": ONES, "a": ONES})
    with pytest.raises(tt.FormatError, match="changed after its header was read"):
        checkpoint["a"].read()


def test_keys_are_in_natural_order_and_an_unknown_one_suggests_the_nearest(model):
    checkpoint = Checkpoint(write_checkpoint(model, {f"layer.{n}.weight": ONES for n in range(20)}))
    assert list(checkpoint) == [f"layer.{n}.weight" for n in range(20)]
    assert checkpoint.get("absent") is None
    with pytest.raises(tt.Error, match=r"did you mean 'layer.17.weight'"):
        checkpoint["layer.17.wieght"]


def test_a_tied_head_is_found_but_not_listed(model):
    weights = write_llama(model, layers=1, tied=True)
    assert "lm_head.weight" not in list(Checkpoint(model))
    assert np.array_equal(Checkpoint(model)["lm_head.weight"].read(), weights["model.embed_tokens.weight"])
    (model / "config.json").write_text('{"tie_word_embeddings": false}')
    assert "lm_head.weight" not in Checkpoint(model)


def write_fp8(model, shape, scales, block=None, suffix="_scale_inv"):
    values = np.random.default_rng(0).standard_normal(shape).astype(ml_dtypes.float8_e4m3fn)
    header, payload = {"w": entry("F8_E4M3", shape, (0, values.size))}, values.tobytes()
    if scales is not None:
        header["w" + suffix] = entry("F32", scales.shape, (values.size, values.size + scales.nbytes))
        payload += scales.tobytes()
    model.mkdir()
    (model / "model.safetensors").write_bytes(framed(header, payload))
    (model / "config.json").write_text(json.dumps({"quantization_config": {"weight_block_size": block}}))
    return values.astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "block", "stated"),
    [
        ((200, 300), (128, 128), False),
        ((256, 128), (128, 128), True),
        ((10, 7), (4, 3), True),
        ((3, 10, 7), (4, 3), True),
        ((5, 7), (8, 2), True),
        ((6, 300), (1, 300), False),
    ],
)
def test_fp8_is_scaled_block_by_block(model, shape, block, stated):
    rows, columns = np.arange(shape[-2]) // block[0], np.arange(shape[-1]) // block[1]
    scales = np.random.default_rng(1).random((*shape[:-2], rows[-1] + 1, columns[-1] + 1), np.float32)
    values = write_fp8(model, shape, scales, block if stated else None)
    assert_reads(model, {"w": values * scales[..., rows[:, None], columns]})


def test_fp8_with_one_scale(model):
    values = write_fp8(model, (4, 5), np.array([0.3], np.float32), suffix="_scale")
    assert_reads(model, {"w": values * np.float32(0.3)})


@pytest.mark.parametrize(
    ("scales", "block", "message"),
    [(None, [4, 4], "scales.* are missing"), (ONES, [4, 4], "do not cover"), (ONES, [0, 4], "positive integers")],
)
def test_fp8_with_wrong_scales(model, scales, block, message):
    write_fp8(model, (8, 8), scales, block)
    with pytest.raises(tt.FormatError, match=f"w: .*{message}"):
        Checkpoint(model)["w"]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["pytorch_model.bin", "consolidated.00.pth"])
def test_torch_files_with_views_and_ties(model, name, zipped):
    torch = pytest.importorskip("torch")
    base = torch.arange(60.0).reshape(6, 10)
    state = {"a": base, "tied": base, "view": base.T[2:, 1::2], "half": base.half(), "none": base[:0]}
    state |= {"one": torch.tensor(7), "parameter": torch.nn.Parameter(base + 1)}
    expected = {key: tensor.detach().numpy() for key, tensor in state.items()}
    expected["nested.b"] = base.numpy().astype(ml_dtypes.bfloat16)
    model.mkdir()
    saved = {"state_dict": state | {"nested": {"b": base.bfloat16()}}, "epoch": 3}
    torch.save(saved, model / name, _use_new_zipfile_serialization=zipped)
    assert_reads(model, expected)
    assert (Checkpoint(model)._tensors["view"].values is None) == zipped
    assert len(convert(model, model / "out").written) == len(expected)


def test_torch_files_never_run_code(tmp_path):
    torch = pytest.importorskip("torch")

    class Runs:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"w": torch.ones(2), "x": Runs()}, tmp_path / "m.pth")
    with pytest.raises(tt.FormatError, match="running its code"):
        Checkpoint(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


def test_bad_torch_files(tmp_path):
    torch = pytest.importorskip("torch")
    path = tmp_path / "m.pth"
    for saved, message in (
        ([1], r"m\.pth: it holds no dictionary"),
        ({"w": torch.ones(2, dtype=torch.complex64)}, "'w': .*complex64"),
        ({"w": torch.ones(2, device="meta")}, "'w': .*meta device"),
    ):
        torch.save(saved, path)
        with pytest.raises(tt.FormatError, match=message):
            convert(path, tmp_path / "out")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(tt.FormatError, match="torch cannot load it"):
        Checkpoint(path)


def test_a_model_name_is_downloaded_and_a_path_never_is(model, weights, monkeypatch):
    asked = []

    def snapshot_download(name, **_):
        asked.append(name)
        if name != "some/model":
            raise OSError("404\nnot found")
        return str(model)

    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(snapshot_download=snapshot_download))
    monkeypatch.setitem(sys.modules, "huggingface_hub.utils", types.SimpleNamespace(tqdm=object))
    assert_reads("some/model", weights)
    with pytest.raises(tt.Error, match=r"no file or folder some/typo.*404 not found"):
        Checkpoint("some/typo")
    for path in ("./absent", "absent.safetensors", model / "absent", ""):
        with pytest.raises(tt.Error, match="No such file"):
            Checkpoint(path)
    assert asked == ["some/model", "some/typo"]


@pytest.mark.parametrize(
    ("module", "source", "extra"), [("huggingface_hub", "a/b", "hub"), ("torch", "m.pth", "torch")]
)
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, module, source, extra):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pth").touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tt.Error, match=rf"pip install .*\[{extra}\]"):
        Checkpoint(source)
