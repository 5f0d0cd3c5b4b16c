"""A DataLoader of tiled bfloat16 batches, beside the same loader of torch's own batches, and beside ttnn.

ttnn's tensors cannot be pickled, so it converts torch's batches in the main process.
"""

import statistics
import subprocess
import sys
import tempfile
import time

import torch
from measuring import header, row, ttnn_python
from torch.utils.data import DataLoader, Dataset, default_collate

BATCH = 32
BATCHES = 30
WORKERS = 2
RUNS = 5
SAMPLES = ("uint8, normalized to float32", "float32, ready", "bfloat16, ready")


class Images(Dataset):
    """Images of 3 x 224 x 224 in memory. Decoding a real one would hide any cost of ours."""

    def __init__(self, samples: str) -> None:
        dtype = getattr(torch, samples.partition(",")[0])
        self.images = torch.randint(0, 256, (2 * BATCH, 3, 224, 224)).to(dtype)

    def __len__(self) -> int:
        return BATCH * BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        image = self.images[index % len(self.images)]
        return (image / 255 - 0.45) / 0.225 if image.dtype == torch.uint8 else image


def tiled(images: list[torch.Tensor]) -> object:
    import tt_tensor as tt  # ttnn's Python runs this file too

    return tt.from_torch(torch.stack(images), tt.bfloat16, layout=tt.TILE_LAYOUT)


def rates(samples: str, collates: list, consume=lambda batch: None) -> list[float]:
    """The median of images a second, for each way to collate. They take turns, and the first round only warms up."""
    images = Images(samples)
    loaders = [
        DataLoader(images, BATCH, num_workers=WORKERS, collate_fn=collate, persistent_workers=True)
        for collate in collates
    ]

    def rate(loader: DataLoader) -> float:
        start = time.perf_counter()
        for batch in loader:
            consume(batch)
        return len(images) / (time.perf_counter() - start)

    rounds = [list(map(rate, loaders)) for _ in range(RUNS + 1)][1:]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def print_ttnns_rates() -> None:
    import ttnn

    def convert(batch: torch.Tensor) -> None:
        ttnn.from_torch(batch, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)

    print("rates:", *(f"{rates(samples, [default_collate], convert)[0]:,.0f}" for samples in SAMPLES))


def ttnns_rates() -> list[str]:
    if (python := ttnn_python()) is None:
        return ["-"] * len(SAMPLES)
    with tempfile.TemporaryDirectory() as folder:  # ttnn leaves files where it runs
        output = subprocess.check_output([*python, __file__, "--in-ttnn"], cwd=folder, text=True)
    return output.partition("rates:")[2].splitlines()[0].split()


def main() -> None:
    theirs = ttnns_rates()
    header("Images a second through a DataLoader", "Samples", "torch", "tt_tensor", "Ratio", "ttnn")
    for samples, ttnns in zip(SAMPLES, theirs, strict=True):
        plain, ours = rates(samples, [default_collate, tiled])
        row(samples, f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.2f}", ttnns)


if __name__ == "__main__":
    if "--in-ttnn" in sys.argv:
        print_ttnns_rates()
    else:
        main()
