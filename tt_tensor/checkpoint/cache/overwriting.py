"""Which files `convert` does not overwrite unless it is forced to: those that serve other hardware."""

from tt_tensor.checkpoint.cache.origin import Origin, Record
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.errors import CacheError
from tt_tensor.serialization import TensorFile, UnsupportedError, open_file
from tt_tensor.spec import BufferType, TensorSpec

_WAY_OUT = "choose another folder, or overwrite it with --force (force=True)"


def open_to_replace(path: str, task: Task, origin: Origin) -> TensorFile:
    """Open the file that `task` would replace. Raise a `CacheError` if it is for another mesh, board or ttnn."""
    try:
        file = open_file(path)
    except UnsupportedError as error:
        raise CacheError(f"{error}, {_WAY_OUT}") from None
    if difference := _other_hardware(file, task, origin):
        raise CacheError(f"{path} is for {difference}; {_WAY_OUT}")
    return file


def _other_hardware(file: TensorFile, task: Task, wanted: Origin) -> str:
    record = Record.read(file.provenance)
    if record and record.origin.mesh:
        found = record.origin
        if found.mesh != wanted.mesh:
            return f"a {found.mesh} mesh, not {wanted.mesh}" + f" (it was made for {found.board})" * bool(found.board)
        return f"the board {found.board}, not {wanted.board}" if found.board != wanted.board else ""
    # Where no board is recorded, the header may still give it away.
    if file.header.mesh_shape != task.header.mesh_shape:
        return f"a {mesh_text(file.header.mesh_shape)} mesh, not {mesh_text(task.header.mesh_shape)}"
    old, new = _dram_banks(file.header.spec), _dram_banks(task.header.spec)
    return f"a board with {old} DRAM banks, not {new}" if old and new and old != new else ""


def _dram_banks(spec: TensorSpec) -> int:
    config = spec.memory_config
    return config.shard_spec.grid.num_cores() if config.shard_spec and config.buffer_type is BufferType.DRAM else 0
