"""Images and token ids go through a DataLoader into a tar file, and a second program puts them on a mesh.

python examples/captioned_images.py write batches.tar
python examples/captioned_images.py read batches.tar
"""

import io
import sys
import tarfile

import torch
from torch.utils.data import DataLoader, Dataset

import tt_tensor as tt

MESH = tt.MeshShape(1, 4)
BATCH = 8
TOKENS = 32
IGNORED = -100  # torch's label for what the loss leaves out


class Captions(Dataset):
    """Made-up samples: a channels-last image, as decoders give it, and a caption of any length."""

    def __len__(self) -> int:
        return 21

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        random = torch.Generator().manual_seed(index)
        image = torch.randint(0, 256, (64, 64, 3), dtype=torch.uint8, generator=random)
        return image, torch.randint(1, 50_000, (5 + index,), generator=random)


def collate(samples: list[tuple[torch.Tensor, torch.Tensor]]) -> dict[str, tt.Tensor]:
    # The last batch is short, and chips take equal parts. So every batch starts full of rows that count for nothing.
    images = torch.zeros(BATCH, 64, 64, 3)
    ids = torch.zeros(BATCH, TOKENS, dtype=torch.int64)
    labels = torch.full((BATCH, TOKENS), IGNORED)
    for row, (image, caption) in enumerate(samples):
        images[row] = image / 255
        ids[row, : len(caption)] = caption
        labels[row, : len(caption) - 1] = caption[1:]

    with tt.distribute(tt.ShardTensorToMesh(MESH, dim=0)):
        return {
            # Tiles would pad three channels to 32, so the channels go first. The view costs no copy.
            "images": tt.from_torch(images.permute(0, 3, 1, 2), tt.bfloat16, layout=tt.TILE_LAYOUT),
            "ids": tt.from_torch(ids, tt.uint32),
            "labels": tt.from_torch(labels, tt.int32),  # the default, uint32, cannot hold -100
        }


def write(path: str) -> None:
    with tarfile.open(path, "w") as tar:
        for number, batch in enumerate(DataLoader(Captions(), BATCH, num_workers=2, collate_fn=collate)):
            for name, tensor in batch.items():
                file = io.BytesIO()
                tt.dump_tensor(file, tensor)
                member = tarfile.TarInfo(f"{number:05}.{name}.tensorbin")
                member.size = file.tell()
                file.seek(0)
                tar.addfile(member, file)


def read(path: str) -> None:
    mesh = tt.open_mesh_device(MESH)
    with tarfile.open(path) as tar:
        for member in tar:
            tensor = tt.load_tensor(tar.extractfile(member), device=mesh)
            print(f"{member.name}: {list(tensor.global_shape)} {tensor.dtype.name}, {list(tensor.shape)} on each chip")
            if ".labels." in member.name:
                labels = tt.to_torch(tensor, torch.int64)  # torch's losses and embeddings want int64
                print(f"  {(labels != IGNORED).any(dim=1).sum()} of its rows are real")
    tt.close_mesh_device(mesh)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("write", "read"):
        sys.exit(__doc__)
    {"write": write, "read": read}[sys.argv[1]](sys.argv[2])
