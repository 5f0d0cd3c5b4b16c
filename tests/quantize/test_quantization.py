"""Whole runs on a tiny model, judged by transformers and by plain packing."""

import errno
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from support.transformer import load_model, write_model
from tt_tensor.cli import main
from tt_tensor.quantize import quantize

GROUPS = {"q": "WQKV", "k": "WQKV", "v": "WQKV", "o": "WO", "gate": "FF1_FF3", "up": "FF1_FF3", "down": "FF2"}
DTYPES = {"BFP4": tt.bfloat4_b, "BFP8": tt.bfloat8_b}


def precision_in(out):
    decoders = json.loads((out / "precision.json").read_text())["decoders"]
    return {int(layer): settings["precision_cfg"] for layer, settings in decoders.items()}


def as_stored(folder, precision, rope="meta"):
    """Return the model as a chip would hold it, and how many values that changed."""
    model, changed = load_model(folder), 0
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            kind, rows = name.split(".")[-1].removesuffix("_proj"), torch.arange(len(module.weight))
            if kind in "qk" and rope == "meta":
                rows = rows.view(-1, 2, 16).transpose(1, 2).flatten()
            dtype = DTYPES[precision[int(name.split(".")[2])][GROUPS[kind]]]
            after = tt.to_torch(tt.from_torch(module.weight[rows].T.bfloat16(), dtype)).T
            changed += int((after != module.weight[rows]).sum())
            module.weight[rows] = after
    return model, changed


def divergence(original, other, tokens):
    truth, guess = (model(tokens).logits[:, :-1].log_softmax(-1) for model in (original, other))
    return float((truth.exp() * (truth - guess)).sum(-1).mean())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def stop_at(step, count):
    def progress(name, done, total):
        if (name, done) == (step, count):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("family", "dtype", "options"),
    [
        ("llama", torch.bfloat16, {"setting": "performance"}),
        ("mistral", torch.float16, {"bits": 6.5}),
        ("qwen2", torch.float32, {"bits": 4.5}),
        ("qwen3", torch.bfloat16, {"bits": 4.5, "rope": "hf"}),
    ],
)
def test_packing_keeps_the_values_and_they_lose_less_than_ttnn_s(family, dtype, options, tmp_path):
    source, out = write_model(tmp_path / "model", family, dtype=dtype), tmp_path / "out"
    report = quantize(source, out, **options)
    precision, rope = precision_in(out), options.get("rope", "meta")
    (ours, changed), (plain, _) = as_stored(out, precision, rope), as_stored(source, precision, rope)
    assert changed == 0
    assert report.scores[0].bits <= options.get("bits", 8)
    tokens = torch.randint(96, (64, 32), generator=torch.Generator().manual_seed(1))
    original = load_model(source)
    assert divergence(original, ours, tokens) < 0.6 * divergence(original, plain, tokens)


def test_the_other_rotary_order_regroups_q_and_k(model, tmp_path):
    quantize(model, tmp_path, bits=4.5)
    assert as_stored(tmp_path, precision_in(tmp_path), "hf")[1] > 0


def test_the_scores_are_those_of_transformers_on_text_that_was_held_out(model, done, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quantize(model, tmp_path, progress=stop_at("Surveying", 1))
    (out, report), original = done, load_model(model)
    text = load_file(tmp_path / ".quantizing" / "text.safetensors")["tokens"]
    assert text.numel() == report.scoring_tokens + report.calibration_tokens
    tokens, eight = text[: report.scoring_tokens // 32], dict.fromkeys(GROUPS.values(), "BFP8")
    models = load_model(out), as_stored(model, precision_in(out))[0], as_stored(model, [eight] * 2)[0], original
    for score, each in zip(report.scores, models, strict=True):
        same = each(tokens).logits.argmax(-1) == original(tokens).logits.argmax(-1)
        assert score.divergence == pytest.approx(divergence(original, each, tokens), abs=1e-5)
        assert score.agreement == pytest.approx(float(same[:, :-1].float().mean()), abs=2e-3)
        assert score.perplexity == pytest.approx(float(each(tokens, labels=tokens).loss.exp()), rel=1e-4)


def test_the_folder_has_the_tokenizer_the_dtypes_and_the_report(model, done):
    out, report = done
    assert (out / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()
    assert not [name for name in os.listdir(out) if name.startswith(".")]
    assert precision_in(out) == {n: {"WQKV": "BFP8", "WO": "BFP8", "FF1_FF3": "BFP4", "FF2": "BFP8"} for n in (0, 1)}
    saved = json.loads((out / "quantization.json").read_text())
    assert saved["scores"] == [vars(score) for score in report.scores]
    assert len(saved["tensors"]) == 14
    for tensor in saved["tensors"]:
        four = "gate" in tensor["key"] or "up" in tensor["key"]
        assert tensor["dtype"] == ("bfloat4_b" if four else "bfloat8_b")
        assert (0.03 < tensor["error"] < 0.2) if four else (0 < tensor["error"] < 0.02)


def test_gate_and_up_in_eight_bits_get_the_higher_fidelity(model, tmp_path):
    with pytest.warns(tt.PrecisionWarning, match="too little"):
        quantize(model, tmp_path, bits=8.5, tokens=320)
    decoders = json.loads((tmp_path / "precision.json").read_text())["decoders"]
    assert [layer["fidelity_cfg"] for layer in decoders.values()] == [{"LI_FF1_FF3": "HIFI2_FP16"}] * 2


def test_the_budget_spares_the_group_that_matters(tmp_path):
    source = write_model(tmp_path / "model")
    weights = load_file(source / "model.safetensors")
    for name in ("self_attn.o", "mlp.down"):
        weights[f"model.layers.0.{name}_proj.weight"] /= 64
    save_file(weights, source / "model.safetensors")
    quantize(source, tmp_path / "out", bits=6.5)
    assert [set(layer.values()) for layer in precision_in(tmp_path / "out").values()] == [{"BFP4"}, {"BFP8"}]


@pytest.mark.parametrize("rope", ["meta", "hf"])
def test_the_recipe_gives_convert_the_dtypes_and_loses_nothing(model, rope, tmp_path):
    report = quantize(model, tmp_path, bits=6, rope=rope)
    found = tt.checkpoint.compare(tmp_path, recipe=tmp_path / report.recipe, board="n150")
    projections = [file for file in found if "_proj" in file.keys[0]]
    assert {key: file.dtype for file in projections for key in file.keys} == {t.key: t.dtype for t in report.tensors}
    assert {file.max_error for file in projections} == {0}


def test_a_run_goes_on_wherever_it_stopped_and_ends_with_the_same_bytes(model, done, tmp_path):
    seen = []
    for step, count in (("Sampling", 9), ("Surveying", 3), ("Rounding", 1), ("Scoring", 1)):
        with pytest.raises(KeyboardInterrupt):
            quantize(model, tmp_path, progress=stop_at(step, count))
        assert not (tmp_path / "config.json").exists()
    first = next(tmp_path.glob("model-00001-*"))
    written = first.stat().st_mtime_ns
    assert quantize(model, tmp_path, progress=lambda step, *_: seen.append(step)) == done[1]
    assert (set(seen), first.stat().st_mtime_ns) == ({"Rounding", "Scoring"}, written)
    assert contents(tmp_path) == contents(done[0])


def test_a_run_goes_on_after_a_kill(model, done, tmp_path):
    script = f"""
import os, torch, tt_tensor.quantize as q
torch.set_num_threads(1)
q.quantize({str(model)!r}, {str(tmp_path)!r}, progress=lambda step, *_: step == "Rounding" and os.kill(os.getpid(), 9))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    quantize(model, tmp_path)
    assert contents(tmp_path) == contents(done[0])


def test_a_finished_run_is_not_done_again(model, done):
    assert quantize(model, done[0], progress=lambda *_: pytest.fail("it worked")) == done[1]


def test_another_seed_gives_other_values(model, done, tmp_path):
    assert quantize(model, tmp_path, seed=1).tensors != done[1].tensors


def test_float32_arithmetic_serves_where_bfloat16_is_slow(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict, raising=False)
    ours, theirs, *_ = quantize(model, tmp_path, bits=6).scores
    assert ours.divergence < 0.6 * theirs.divergence


def failing_cholesky(monkeypatch, fails):
    plain, diagonals = torch.linalg.cholesky_ex, []

    def cholesky_ex(matrix):
        diagonals.append(float(matrix.trace()))
        return plain(-matrix if fails(len(diagonals)) else matrix)

    monkeypatch.setattr(torch.linalg, "cholesky_ex", cholesky_ex)
    return diagonals


def test_a_failed_factorization_gets_more_damping(model, tmp_path, monkeypatch):
    diagonals = failing_cholesky(monkeypatch, lambda call: call == 1)
    quantize(model, tmp_path)
    assert diagonals[1] > 1.5 * diagonals[0]


@pytest.mark.filterwarnings("ignore:.*no better than")
def test_a_factorization_that_keeps_failing_gives_way_to_the_search(model, tmp_path, monkeypatch):
    failing_cholesky(monkeypatch, lambda call: True)
    with pytest.warns(tt.PrecisionWarning, match="of layer [01]: .* plain search"):
        quantize(model, tmp_path, bits=4.5, rope="hf")
    q = "model.layers.0.self_attn.q_proj.weight"
    searched = tt.from_torch(load_model(model).state_dict()[q].T, tt.bfloat4_b, rounding="search")
    assert torch.equal(load_model(tmp_path).state_dict()[q], tt.to_torch(searched).T)


@pytest.mark.filterwarnings("ignore:.*plain search")
def test_channels_and_projections_of_zeros_do_no_harm(tmp_path):
    source = write_model(tmp_path / "model")
    weights = load_file(source / "model.safetensors")
    weights["model.layers.0.self_attn.v_proj.weight"].zero_()
    weights["model.layers.1.mlp.up_proj.weight"][:60] = 0
    weights["model.layers.1.post_attention_layernorm.weight"][:9] = 0
    save_file(weights, source / "model.safetensors")
    ours, theirs, *_ = quantize(source, tmp_path / "out", bits=5).scores
    assert ours.divergence < 0.7 * theirs.divergence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 4.49}, "give 4.5 or more"),
        ({"bits": float("nan")}, "give 4.5 or more"),
        ({"bits": "6"}, "real number"),
        ({"bits": 6, "setting": "performance"}, "one of them"),
        ({"setting": "accuracy"}, "only setting is performance"),
        ({"rope": "neox"}, "meta or hf"),
        ({"tokens": 0}, "tokens must be from 1"),
        ({"tokens": 1 << 30}, "tokens must be from 1"),
        ({"seed": -1}, "seed must be"),
        ({"device": "abacus"}, "cannot use the device"),
        ({"device": "meta"}, "cannot use the device"),
        ({"progress": 1}, "must be a function"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(model, options, message, tmp_path):
    with pytest.raises(tt.SpecError, match=f"^quantize: .*{message}"):
        quantize(model, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_that_holds_something_else_is_left_alone(model, done, tmp_path):
    other = write_model(tmp_path / "other", "mistral")
    for source, out, options, message in (
        (model, model, {}, "holds something else"),
        (model, model / "config.json", {}, "not a folder"),
        (model, done[0], {"bits": 6}, "another size"),
        (model, done[0], {"seed": 1}, "another seed"),
        (other, done[0], {}, "another model"),
    ):
        before = contents(model), contents(done[0])
        with pytest.raises(tt.CacheError, match=message):
            quantize(source, out, **options)
        assert (contents(model), contents(done[0])) == before


def test_an_unfinished_folder_takes_neither_other_options_nor_a_second_run(model, tmp_path):
    def start_another(*_):
        quantize(model, tmp_path)

    with pytest.raises(tt.CacheError, match="another run is writing"):
        quantize(model, tmp_path, progress=start_another)
    with pytest.raises(tt.CacheError, match="another rope"):
        quantize(model, tmp_path, rope="hf")


def test_the_command_prints_the_scores(model, done, capsys):
    for flags in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["quantize", str(model), str(done[0]), "--setting", "performance", *flags])
    table, brace, rest = capsys.readouterr().out.partition("{")
    assert "4 of 14 projections are in bfloat4_b" in table
    assert "tokens of text that the model wrote" in table
    assert all(f"{score.divergence:.4f}" in table for score in done[1].scores)
    assert json.loads(brace + rest)["scores"][0] == vars(done[1].scores[0])


def test_a_full_disk_is_named(model, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(tt.Error, match=r"bytes of work in .*quantizing: No space left"):
        quantize(model, tmp_path)


def test_another_default_dtype_is_refused(model, tmp_path):
    torch.set_default_dtype(torch.bfloat16)
    try:
        with pytest.raises(tt.SpecError, match="set_default_dtype"):
            quantize(model, tmp_path)
    finally:
        torch.set_default_dtype(torch.float32)
