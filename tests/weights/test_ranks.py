import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint, plan

torch = pytest.importorskip("torch")


def save(folder, names, key=lambda n: "down.weight"):
    for n, name in enumerate(names.split()):
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save({key(n): torch.ones(4, 2)}, folder / name)
    return [folder / name for name in names.split()]


def assert_refused_as_a_part(source):
    with pytest.raises(tt.FormatError, match="a file for each rank") as caught:
        plan(source)
    assert "as the source" not in str(caught.value)
    assert "--subfolder" not in str(caught.value)


@pytest.mark.parametrize(
    "names",
    [
        "model0-mp2.pt model1-mp2.pt",
        "model0-mp4.pt",
        "mp_rank_00_model_states.pt mp_rank_01_model_states.pt",
        "model_world_size_8_rank_0.pt",
        "rank0.pt rank1.pt",
        "step100_rank_3.pt",
        "model.tp0.pt model.tp1.pt",
        "layer_03-model_00-model_states.pt layer_03-model_01-model_states.pt",
        "mp_rank_00/model_optim_rng.pt mp_rank_01/model_optim_rng.pt",
        "mp_rank_00_000/model_optim_rng.pt mp_rank_00_001/model_optim_rng.pt",
    ],
)
def test_neither_the_folder_nor_one_of_its_files_is_the_model(tmp_path, names):
    files = save(tmp_path, names)
    for source in (tmp_path, *files):
        assert_refused_as_a_part(source)
    assert plan(files[0], raw=True).files


@pytest.mark.parametrize("names", ["part0.pt part1.pt", "__0_0.distcp __1_0.distcp"])
def test_other_numbered_files_with_the_same_keys(tmp_path, names):
    save(tmp_path, names)
    assert_refused_as_a_part(tmp_path)


@pytest.mark.parametrize("names", ["best.pt last.pt", "epoch_1.pt epoch_2.pt", "step10_rank0.pt step20_rank0.pt"])
def test_of_several_whole_models_one_can_be_named(tmp_path, names):
    files = save(tmp_path, names)
    with pytest.raises(tt.FormatError, match="name one file"):
        plan(tmp_path)
    assert all(plan(file).files for file in files)


@pytest.mark.parametrize(
    "name", ["model0-mp1.pt", "mp_rank_00_model_states.pt", "mp_rank_00/model.pt", "llama_tp1_pp1.pt", "frank2.pt"]
)
def test_the_only_rank_has_the_whole_model(tmp_path, name):
    assert plan(*save(tmp_path, name)).files


def test_ranks_that_share_no_key_are_shards(tmp_path):
    files = save(tmp_path, "rank0.pt rank1.pt", lambda n: f"layers.{n}.weight")
    assert len(plan(tmp_path).files) == 2
    assert_refused_as_a_part(files[0])


@pytest.mark.parametrize(
    "state",
    [
        {"module": {"w": torch.empty(0), "b": torch.empty(0)}, "global_steps": 40},
        {"q.weight": torch.empty(0, dtype=torch.bfloat16), "q.bias": torch.ones(4), "norm.weight": torch.ones(4)},
    ],
)
def test_weights_that_were_never_gathered(tmp_path, state):
    torch.save(state, tmp_path / "pytorch_model.bin")
    with pytest.raises(tt.FormatError, match=r"is empty.*ZeRO-3.*zero_to_fp32"):
        plan(tmp_path)


def test_a_folder_of_zero_is_told_how_to_gather_it(tmp_path):
    save(tmp_path, "zero_pp_rank_0_mp_rank_00_model_states.pt zero_pp_rank_1_mp_rank_00_model_states.pt")
    with pytest.raises(tt.FormatError, match="zero_to_fp32"):
        plan(tmp_path)


def test_a_model_may_have_an_empty_buffer(tmp_path):
    torch.save({"q.weight": torch.ones(2, 2), "q.observer.min_val": torch.empty(0)}, tmp_path / "m.pt")
    assert np.array_equal(Checkpoint(tmp_path).state_dict()["q.weight"], np.ones((2, 2)))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("is_allowed", [True, False], ids=["imported", "not imported"])
def test_distributed_tensors(tmp_path, zipped, is_allowed):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=3, world_size=4, store=FakeStore())
    try:
        weight = DTensor.from_local(torch.ones(4, 2), init_device_mesh("cpu", (4,)), [Shard(1)], run_check=False)
        torch.save({"model": {"q.weight": weight}}, tmp_path / "last.pt", _use_new_zipfile_serialization=zipped)
    finally:
        torch.distributed.destroy_process_group()
    allowed = torch.serialization.get_safe_globals()
    if not is_allowed:
        torch.serialization.clear_safe_globals()
    try:
        with pytest.raises(tt.FormatError, match=r"DTensor.*gather the full state dict"):
            Checkpoint(tmp_path)
    finally:
        torch.serialization.add_safe_globals(allowed)
