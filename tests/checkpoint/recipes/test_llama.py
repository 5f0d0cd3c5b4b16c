import functools
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, tensor_contents
from support.llama import write_checkpoint, write_llama, write_steady_llama
from tt_tensor.checkpoint import Checkpoint, convert, llama, plan, verify
from tt_tensor.serialization import open_file


def shards_of(out, stem):
    return [tt.to_numpy(shard) for shard in tt.get_device_tensors(tt.load_tensor(file_of(out, stem)))]


def stems(model, **options):
    return [file.name.partition("_dtype_")[0] for file in plan(model, recipe="llama", **options).files]


def test_each_device_gets_whole_heads_in_rotary_order(model, out):
    weights = write_llama(model, layers=1, kv_heads=4, dtype=np.float32)
    convert(model, out, recipe="llama", mesh="1x2", dtype="float32", sync=False)
    q, k, v = (weights[f"model.layers.0.self_attn.{name}_proj.weight"] for name in "qkv")
    order = np.ravel([(row, row + 16) for row in range(16)])
    for device, shard in enumerate(shards_of(out, "layers.0.attention.wqkv_sharded_2d")):
        rows = [q[32 * head + order] for head in range(4 * device, 4 * device + 4)]
        rows += [k[32 * head + order] for head in range(2 * device, 2 * device + 2)]
        assert np.array_equal(shard[0, 0], np.vstack([*rows, v[64 * device : 64 * device + 64]]).T)


def test_the_output_layer_is_padded_and_cut_into_bands(model, out):
    embedding = write_llama(model, layers=1, dim=64, hidden=64, vocab=3001, tied=True)["model.embed_tokens.weight"]
    convert(model, out, recipe="llama", mesh="1x2", dtype="bfloat16", sync=False)
    bands = [shards_of(out, f"output_lm_head_2_split_shard_{n}_{width}") for n, width in enumerate([2672, 336])]
    joined = np.hstack([band[device] for device in range(2) for band in bands])
    assert np.array_equal(joined, np.pad(embedding, [(0, 7), (0, 0)]).T)


def test_files_equal_those_recorded_from_ttnn(model, out):
    """The recording holds the SHA-256 of each file that a torch script wrote through ttnn 0.81.1 on a mock t3k."""
    write_steady_llama(model)
    convert(model, out, recipe="llama", board="t3k", sync=False)
    bodies = {name: data[: data.index(b"TTCACHE\n")] for name, data in tensor_contents(out).items()}
    recorded = json.loads(Path(__file__).with_name("llama_t3k.json").read_text())
    assert {name: hashlib.sha256(body).hexdigest() for name, body in bodies.items()} == recorded


def test_files_are_those_that_tt_transformers_writes(model, out):
    """Recorded from its constructor on ttnn 0.81.1 and a mock n300, with the checkpoint named Qwen2.5-7B."""
    write_steady_llama(model, dim=1024, hidden=1536, kv_heads=4, vocab=4096)
    recipe = functools.partial(llama, attention_dtype=tt.bfloat16, pad_mlp_cores=16)
    convert(model, out, recipe=recipe, board="n300", sync=False)
    recorded = json.loads(Path(__file__).with_name("llama_tt_transformers.json").read_text())
    assert [name[:7] for name in recorded.keys() - tensor_contents(out)] == ["kvcache"]
    for name, data in tensor_contents(out).items():
        file = open_file(out / name)
        end = file.payload_start + file.header.payload_size
        assert hashlib.sha256(data[file.payload_start : end]).hexdigest() == recorded[name]["shards"], name
        # Its MLP is 2D at the recorded commit, and ours is 4D, so those headers differ.
        assert (hashlib.sha256(data[:end]).hexdigest() == recorded[name]["file"]) != ("feed_forward" in name), name


def test_names_that_depend_on_the_target(model):
    write_llama(model, layers=1, dim=2048, hidden=256, heads=32, vocab=32)
    assert "layers.0.attention.wo_width_sharded_2d" in stems(model, mesh="1x8")
    assert "layers.0.attention.wo" in stems(model, mesh="1x4")
    write_llama(model, layers=1, dim=32, hidden=32, vocab=16064)
    assert stems(model, board="p150")[-2:] == [
        "output_lm_head_2_split_shard_0_16032",
        "output_lm_head_2_split_shard_1_32",
    ]


def test_performance_stores_gate_and_up_in_four_bits(model, weights):
    small = [file.keys for file in plan(model, recipe="llama-performance").files if file.dtype == "bfloat4_b"]
    assert small == [["model.layers.0.mlp.gate_proj.weight"], ["model.layers.0.mlp.up_proj.weight"]]


def test_the_mlp_is_padded_with_zeros_for_a_number_of_cores(model, out):
    weights = write_llama(model, layers=1, hidden=320, dtype=np.float32)
    convert(model, out, recipe=functools.partial(llama, pad_mlp_cores=4), mesh="1x2", dtype="float32", sync=False)
    for stem, name, axis in (("w1", "gate", 1), ("w2", "down", 0), ("w3", "up", 1)):
        wanted = weights[f"model.layers.0.mlp.{name}_proj.weight"].T
        wanted = np.pad(wanted, [(0, 192 * (dim == axis)) for dim in range(2)])[None, None]
        shards = shards_of(out, f"layers.0.feed_forward.{stem}_sharded.hidden_dim_512")
        assert np.array_equal(np.concatenate(shards, 2 + axis), wanted)


def test_a_padded_mlp_that_the_first_release_misnamed_is_rebuilt_and_pruned(out):
    released = Path(__file__).parents[1] / "released"
    source, recipe = released / "sources/llama", released / "recipes/padded_mlp.py"
    shutil.copytree(released / "caches/padded_mlp", out)
    old = [str(file_of(out, f"layers.0.feed_forward.w{n}_sharded")) for n in (1, 2, 3)]

    def faults():
        return [(file.status, file.path) for file in verify(out, source, recipe=recipe).files if file.status != "ok"]

    assert faults()[:3] == [("unused", path) for path in old]
    assert [status for status, _ in faults()[3:]] == ["missing"] * 3
    written = convert(source, out, recipe=recipe, mesh="1x2", sync=False).written
    assert len(written) == 3 and all(".hidden_dim_128_" in name for name in written)
    assert [file.path for file in tt.checkpoint.prune(out, source, recipe=recipe, delete=True).files] == old
    assert faults() == []


def test_the_sizes_of_a_model_that_is_padded_by_name_give_a_warning(model):
    write_llama(model, layers=1)
    source = Checkpoint(model)
    source.config.update(hidden_size=3584, intermediate_size=18944)
    with pytest.warns(UserWarning, match="Qwen2.5-7B.*pad_mlp_cores=16"), pytest.raises(tt.Error, match="shape"):
        plan(source, recipe="llama", mesh="1x2")
    with pytest.raises(tt.Error, match="shape"):
        plan(source, recipe=functools.partial(llama, pad_mlp_cores=0), mesh="1x2")


def test_fused_projections_prefixes_and_buffers(model, weights, out, tmp_path):
    convert(model, out, recipe="llama", mesh="1x2", sync=False)
    for fused, parts in (("self_attn.qkv", ["q", "k", "v"]), ("mlp.gate_up", ["gate", "up"])):
        keys = [f"model.layers.0.{fused.partition('.')[0]}.{part}_proj.weight" for part in parts]
        weights[f"model.layers.0.{fused}_proj.weight"] = np.vstack([weights.pop(key) for key in keys])
    weights["model.rotary_emb.inv_freq"] = np.ones(16, np.float32)
    write_checkpoint(model, {f"language_model.{key}": weight for key, weight in weights.items()})
    result = convert(model, tmp_path / "fused", recipe="llama", mesh="1x2", sync=False)
    assert result.unused_keys == ["language_model.model.rotary_emb.inv_freq"]
    for name, data in tensor_contents(out).items():
        assert (tmp_path / "fused" / name).read_bytes().startswith(data[: data.index(b"TTCACHE\n")])


@pytest.mark.parametrize(
    ("sizes", "mesh", "message"),
    [
        ({"dim": 288, "heads": 9, "kv_heads": 3}, "1x2", "split a head of q_proj or k_proj.*use a line of 1 or 3"),
        ({"kv_heads": 2}, "1x4", "split a head"),
        ({"hidden": 100}, "1x8", "w1_sharded: .*size 100.*pad it to 104"),
        ({"dim": 128}, "1x8", "norm weights"),
        ({}, "2x4", "for a line"),
    ],
)
def test_meshes_that_do_not_suit_the_model(model, out, sizes, mesh, message):
    write_llama(model, layers=1, **sizes)
    with pytest.raises(tt.Error, match=message):
        convert(model, out, recipe="llama", mesh=mesh)
    assert not out.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": None}, "has no hidden_size"),
        ({"hidden_size": "256"}, "hidden_size = '256'"),
        ({"num_attention_heads": 0}, "positive whole number"),
        (
            {"num_key_value_heads": 4},
            r"k_proj.weight has the shape \[256, 256\], but config.json calls for \[128, 256\]",
        ),
        ({"num_hidden_layers": 2**40}, "no key 'model.layers.1.self_attn.q_proj.weight'"),
        ({"head_dim": 31}, "in pairs"),
        ({"model_type": "gemma"}, "model_type 'gemma'"),
        ({"model_type": "qwen3_vl_moe_text"}, "model_type 'qwen3_vl_moe_text'"),
        ({"partial_rotary_factor": 0.75}, "only a part of each head is rotated"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "only a part of each head is rotated"),
        ({"rotary_dim": 16}, "only a part of each head is rotated"),
    ],
)
def test_bad_config(model, weights, change, message):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(tt.Error, match=message):
        plan(model, recipe="llama")


@pytest.mark.parametrize("model_type", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
@pytest.mark.parametrize("is_nested", [True, False])
def test_the_text_model_of_qwen_vl_gives_a_llamas_files(model, weights, out, tmp_path, model_type, is_nested):
    config = json.loads((model / "config.json").read_text()) | {"model_type": model_type, "partial_rotary_factor": 1.0}
    keys = {key: key for key in weights}
    if is_nested:
        config = {"model_type": model_type, "text_config": config | {"model_type": f"{model_type}_text"}}
        keys = {key: key.replace("model.", "model.language_model.") for key in weights}
    vision = {"visual.blocks.0.mlp.up_proj.weight": np.ones((2, 2), np.float32)}
    write_checkpoint(tmp_path / "vl", vision | {keys[key]: weight for key, weight in weights.items()}, config)
    convert(model, out, recipe="llama", sync=False)
    report = convert(tmp_path / "vl", tmp_path / "vl-cache", recipe="llama", sync=False)
    assert len(report.written) == len(list(out.glob("*.tensorbin")))
    for name in report.written:
        ours, llamas = (tt.to_numpy(tt.load_tensor(folder / name)) for folder in (tmp_path / "vl-cache", out))
        assert np.array_equal(ours, llamas)


def test_an_adapter_within_the_file_is_not_left_out(model, weights):
    pair = {f"model.layers.0.mlp.up_proj.lora_{half}.weight": np.ones((2, 2), np.float32) for half in "AB"}
    with pytest.raises(tt.FormatError, match="up_proj' has a LoRA adapter"):
        plan(write_checkpoint(model, weights | pair), recipe="llama")


def test_only_recipes_that_read_the_config_need_it(model, weights):
    (model / "config.json").write_text("{")
    assert len(plan(model).files) == len(weights)
    with pytest.raises(tt.FormatError, match=r"config\.json: it is not valid JSON"):
        plan(model, recipe="llama")
    (model / "config.json").unlink()
    with pytest.raises(tt.FormatError, match=r"needs the model's config\.json"):
        plan(model, recipe="llama")


def test_a_changed_config_is_not_served_stale_files(model, weights, out):
    convert(model, out, recipe="llama", sync=False)
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"num_attention_heads": 4, "num_key_value_heads": 4}))
    assert convert(model, out, recipe="llama").written == [file_of(out, "layers.0.attention.wqkv_sharded_2d").name]
