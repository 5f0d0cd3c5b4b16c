import runpy
import tarfile
from pathlib import Path

import pytest
import torch

import tt_tensor as tt

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "captioned_images.py"))


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_the_short_last_batch_holds_its_samples_and_then_ignored_rows(tmp_path):
    EXAMPLE["write"](tmp_path / "batches.tar")
    with tarfile.open(tmp_path / "batches.tar") as tar:
        images, labels = (tt.load_tensor(tar.extractfile(f"00002.{name}.tensorbin")) for name in ("images", "labels"))
    image, caption = EXAMPLE["Captions"]()[20]
    assert torch.equal(tt.to_torch(images)[4], (image / 255).permute(2, 0, 1).bfloat16())
    assert labels.to_list()[4] == caption[1:].tolist() + [-100] * 8
    assert labels.to_list()[5:] == [[-100] * 32] * 3
