import argparse
import json
import zipfile

import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint, plan

torch = pytest.importorskip("torch")

STATE = {f"w{n}": torch.full((n + 3, 5), n + 1.0) for n in range(12)}


def zip_again(old, new, compression=zipfile.ZIP_STORED, order=list, edit=lambda name, data: data):
    with zipfile.ZipFile(old) as source, zipfile.ZipFile(new, "w", compression) as target:
        for name in order(source.namelist()):
            target.writestr(name, edit(name, source.read(name)))
    return new


@pytest.mark.parametrize("order", [list, sorted, reversed])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again(tmp_path, compression, order):
    torch.save(STATE, tmp_path / "a.pt")
    checkpoint = Checkpoint(zip_again(tmp_path / "a.pt", tmp_path / "b.pt", compression, order))
    assert all(np.array_equal(checkpoint[key].read(), value) for key, value in STATE.items())
    assert (checkpoint._tensors["w0"].values is None) == (compression == zipfile.ZIP_STORED)


def test_a_short_storage_is_not_filled_from_its_neighbour(tmp_path):
    torch.save(STATE, tmp_path / "a.pt")
    zip_again(tmp_path / "a.pt", tmp_path / "b.pt", edit=lambda name, data: data[:-4] if name == "a/data/0" else data)
    with pytest.raises(tt.FormatError, match="'w0': it reaches past its storage"):
        Checkpoint(tmp_path / "b.pt")


@pytest.mark.parametrize("name", ["last.ckpt", "model_best.pth.tar"])
def test_lists_are_walked_and_what_stands_beside_the_model_is_unused(tmp_path, name):
    one, two = torch.ones(2), torch.ones(3)
    model = {"w": one, "heads": [one, (one,)]}
    saved = {"model": model, "w": two, "optimizer": {"state": {0: [one]}}, "args": argparse.Namespace(mean=one)}
    torch.save(saved, tmp_path / name)
    checkpoint = Checkpoint(tmp_path)
    assert list(checkpoint) == ["heads.0", "heads.1.0", "w"]
    assert plan(checkpoint).unused_keys == ["../w", "args.mean", "optimizer.state.0.0"]
    assert (checkpoint["w"].shape, checkpoint["../w"].shape) == ((2,), (3,))


def test_a_model_entry_with_no_tensors_is_not_the_model(tmp_path):
    torch.save({"model": {"layers": 2}, "weights": {"w": torch.ones(2)}}, tmp_path / "m.pt")
    assert list(Checkpoint(tmp_path)) == ["weights.w"]


def test_a_list_that_holds_itself(tmp_path):
    loop = [torch.ones(2)]
    loop.append(loop)
    torch.save(loop, tmp_path / "m.pt")
    with pytest.raises(tt.FormatError, match="too many or too deep"):
        Checkpoint(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, dtype=torch.complex64),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    ],
)
def test_a_tensor_of_another_kind_can_be_skipped(tmp_path, recipe_file, make):
    torch.save({"odd": make(), "w": torch.ones(2)}, tmp_path / "m.pt")
    with pytest.raises(tt.FormatError, match=r"'odd': .*only dense, real ones"):
        plan(tmp_path / "m.pt")
    assert len(plan(tmp_path / "m.pt", recipe=recipe_file('[[rule]]\nmatch = "odd"\nskip = true\n')).files) == 1


def test_one_of_metas_slices_is_not_the_model(tmp_path):
    for n in range(2):
        torch.save({"w": torch.ones(2)}, tmp_path / f"consolidated.0{n}.pth")
    with pytest.raises(tt.FormatError, match="Meta's model-parallel"):
        plan(tmp_path / "consolidated.00.pth")
    assert plan(tmp_path / "consolidated.00.pth", raw=True).files


def test_a_transposed_fp8_weight(tmp_path):
    codes = torch.arange(40.0).reshape(2, 20).to(torch.float8_e4m3fnuz).T
    torch.save({"p.weight": codes, "p.weight_scale": torch.tensor(0.5)}, tmp_path / "m.pt")
    assert np.array_equal(Checkpoint(tmp_path)["p.weight"].read(), codes.float() / 2)


@pytest.mark.parametrize(
    ("params", "is_whole"),
    [({"dim": 8}, False), ({"dim": 4}, True), ({"dim": 8, "n_heads": 2, "head_dim": 2}, True), ({"dim": "8"}, True)],
)
def test_params_json_tells_whether_metas_first_file_is_whole(tmp_path, params, is_whole):
    torch.save({"layers.0.attention.wq.weight": torch.ones(4, 8)}, tmp_path / "consolidated.00.pth")
    (tmp_path / "params.json").write_text(json.dumps(params))
    assert plan(tmp_path, raw=not is_whole).files
    if not is_whole:
        with pytest.raises(tt.FormatError, match=r"params\.json.*Meta's model-parallel"):
            plan(tmp_path)


def test_weights_beside_the_model_keep_their_scales(tmp_path, recipe_file):
    codes, scale = torch.full((2, 2), 4.0), torch.tensor(0.25)
    ema = {"w": codes.to(torch.float8_e4m3fn), "w_scale": scale, "v": codes.to(torch.int8), "v_scale": scale}
    torch.save({"model": {"w": codes}, "ema": ema}, path := tmp_path / "m.pt")
    assert (Checkpoint(path)["ema.w"].read() == 1).all()
    assert plan(path).unused_keys == ["ema.v", "ema.v_scale", "ema.w", "ema.w_scale"]
    with pytest.raises(tt.FormatError, match=r"'ema\.v_scale' looks like"):
        plan(path, recipe=recipe_file('[[rule]]\nmatch = "ema.v"\n'))


def test_an_object_that_is_not_loaded_is_named(tmp_path):
    torch.save({"state_dict": {"w": torch.ones(2)}, "folder": tmp_path}, tmp_path / "last.ckpt")
    with pytest.raises(tt.FormatError, match=r"such as 'pathlib.*running its code"):
        Checkpoint(tmp_path / "last.ckpt")
