"""Which emulated device each of torch's device indices stands for."""

import torch

from tt_tensor.device.lock import LOCK
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.errors import DeviceError

NAME = "tt"

# torch keeps an index in a signed byte.
_MAX_DEVICES = 127

_meshes: list[MeshDevice] = []


def device_count() -> int:
    return len(_meshes)


def torch_device_of(mesh: MeshDevice) -> torch.device:
    """Give `mesh` an index, if it has none. A closed mesh keeps its own for as long as there are others."""
    with LOCK:
        if mesh not in _meshes:
            if len(_meshes) < _MAX_DEVICES:
                _meshes.append(mesh)
            elif closed := [old for old in _meshes if not old._open]:
                _meshes[_meshes.index(min(closed, key=MeshDevice.id))] = mesh
            else:
                raise DeviceError(f"torch can name {_MAX_DEVICES} open devices; close one first")
        return torch.device(NAME, _meshes.index(mesh))


def mesh_at(device: torch.device) -> MeshDevice:
    index = device.index or 0
    if not 0 <= index < len(_meshes):
        raise DeviceError(f"there is no device {device}; use one that as_torch_device returned")
    _meshes[index]._check_open()
    return _meshes[index]
