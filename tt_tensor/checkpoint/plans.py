"""The files that a conversion would write, and whether they fit the board."""

from dataclasses import dataclass

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.job import Task, make_job
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target, board_for
from tt_tensor.codec import Rounding
from tt_tensor.device.boards import Board
from tt_tensor.device.pages import paging_of
from tt_tensor.serialization import file_size
from tt_tensor.serialization.paths import FilePath
from tt_tensor.serialization.provenance import Origin
from tt_tensor.spec import BufferType
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint

_ANY_FINGERPRINT = "0" * 32  # of the right length, which is all that a file's size depends on


@dataclass(frozen=True)
class PlannedFile:
    """A file that `convert` would write. `shape` is that of one device's shard, and `size` includes the trailer."""

    name: str
    keys: list[str]
    shape: list[int]
    dtype: str
    layout: str
    size: int
    bytes_per_chip: int


@dataclass(frozen=True)
class ChipMemory:
    """The bytes that the weights reserve in one kind of memory on each chip, and the bytes that there are."""

    needed: int
    available: int


@dataclass(frozen=True)
class Plan:
    """What `convert` would do. With a mesh that no board holds, `board`, `dram`, `l1` and `fits` are None."""

    board: str | None
    mesh: list[int]
    files: list[PlannedFile]
    total_size: int
    bytes_per_chip: int
    dram: ChipMemory | None
    l1: ChipMemory | None
    fits: bool | None
    unused_keys: list[str]


def plan(
    source: FilePath | Checkpoint,
    *,
    recipe: RecipeArgument = None,
    dtype: DTypeArgument = None,
    board: str | None = None,
    mesh: MeshArgument = None,
    rounding: Rounding | None = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Plan:
    """Return what `convert` would write with these arguments, having read only headers and written nothing."""
    target = Target(board, mesh, dtype, rounding=rounding)
    job = make_job(as_checkpoint(source, raw, revision, subfolder), recipe, target)
    job.warn_of_padding()
    files = [_planned_file(task, job.origin) for task in job.tasks]
    dram = l1 = fits = None
    if chips := board_for(target):
        dram = _memory(job.tasks, chips, in_dram=True)
        l1 = _memory(job.tasks, chips, in_dram=False)
        fits = dram.needed <= dram.available and l1.needed <= l1.available
    return Plan(
        board=target.board,
        mesh=list(target.mesh),
        files=files,
        total_size=sum(file.size for file in files),
        bytes_per_chip=sum(file.bytes_per_chip for file in files),
        dram=dram,
        l1=l1,
        fits=fits,
        unused_keys=job.unused_keys,
    )


def _planned_file(task: Task, origin: Origin) -> PlannedFile:
    spec = task.header.spec
    record = task.record(origin, dict.fromkeys(task.weight.node.sources(), _ANY_FINGERPRINT), _ANY_FINGERPRINT)
    size = file_size(task.header, record.provenance())
    dtype, layout = spec.dtype.name.lower(), spec.layout.name.lower()
    return PlannedFile(task.file_name, list(record.sources), list(spec.shape), dtype, layout, size, spec.nbytes)


def _memory(tasks: list[Task], board: Board, in_dram: bool) -> ChipMemory:
    """A buffer reserves the same range in every bank, so it can take far more than its size."""
    banks = board.dram_banks if in_dram else board.l1_banks
    bank = board.dram if in_dram else board.l1
    needed = 0
    for task in tasks:
        if (task.header.spec.memory_config.buffer_type is BufferType.DRAM) == in_dram:
            with naming(task.file_name):
                needed += paging_of(board, task.header.spec).reservation
    return ChipMemory(needed * banks, bank.size * banks)
