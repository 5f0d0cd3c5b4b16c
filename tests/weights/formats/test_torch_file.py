import argparse
import collections
import datetime
import decimal
import json
import pathlib
import types
import uuid
import zipfile
import zoneinfo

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
    torch.save({"state_dict": {"w": torch.ones(2)}, "loss": torch.nn.MSELoss()}, tmp_path / "last.ckpt")
    with pytest.raises(tt.FormatError, match=r"such as 'torch.nn.*MSELoss'.*running its code"):
        Checkpoint(tmp_path / "last.ckpt")


NOTES = {
    "numbers": [np.float64(0.5), np.float16(1), np.int64(3), np.bool_(True), decimal.Decimal(1), range(3), b""],
    "names": [np.str_("a"), np.str_(""), np.array(["cat", "dog"]), np.array([{}, None]), np.dtype("f4"), np.float32],
    "dates": [datetime.date(2026, 3, 1), datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1)],
    "more dates": [np.datetime64("2026-03-01"), np.array(["2026"], "M8[D]"), np.zeros(2, "i4,f4")],
    "paths": {pathlib.Path("runs/3"): pathlib.PureWindowsPath("C:/runs")},
    "args": argparse.Namespace(out=pathlib.Path("runs"), inner=types.SimpleNamespace(id=uuid.UUID(int=1))),
    "history": collections.defaultdict(list, loss=collections.deque([np.float32(2)], 20), tags=frozenset("a")),
    "version": torch.__version__,
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("weights", [{"model": {"w": torch.ones(2)}}, {"w": torch.ones(2)}], ids=["nested", "flat"])
def test_plain_data_beside_the_weights_is_passed_over(tmp_path, weights, zipped):
    torch.save(weights | NOTES, tmp_path / "best.pth", _use_new_zipfile_serialization=zipped)
    allowed = set(torch.serialization.get_safe_globals())
    checkpoint = Checkpoint(tmp_path)
    assert {key: weight.read().tolist() for key, weight in checkpoint.items()} == {"w": [1, 1]}
    assert (checkpoint._tensors["w"].values is None) == zipped
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_a_date_in_a_named_time_zone(tmp_path):
    if "UTC" not in zoneinfo.available_timezones():
        pytest.skip("this machine has no time zones")
    torch.save({"w": torch.ones(2), "at": datetime.datetime.now(zoneinfo.ZoneInfo("UTC"))}, tmp_path / "m.pt")
    assert list(Checkpoint(tmp_path)) == ["w"]


@pytest.mark.parametrize("allowed", [[], [np.ndarray, np.dtype]], ids=["alone", "beside the program's own"])
def test_numpy_arrays_count_as_tensors(tmp_path, allowed):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {"plain": matrix, "fortran": np.asfortranarray(matrix), "big": matrix.astype(">i2"), np.int64(7): matrix}
    torch.save({"model": arrays, "classes": np.arange(4), "none": np.zeros(0)}, tmp_path / "m.pt")
    with torch.serialization.safe_globals(allowed):
        checkpoint = Checkpoint(tmp_path)
    assert list(checkpoint) == ["7", "big", "fortran", "plain"]
    assert all(np.array_equal(weight.read(), matrix) for weight in checkpoint.values())
    assert plan(checkpoint).unused_keys == ["classes", "none"]


def test_an_array_that_is_cut_short(tmp_path):
    class Short:
        def __reduce__(self):
            make, arguments, state = np.ones(4).__reduce__()
            return make, arguments, (*state[:-1], bytes(8))

    torch.save({"w": Short()}, tmp_path / "m.pt")
    with pytest.raises(tt.FormatError, match="torch cannot load it"):
        Checkpoint(tmp_path)
