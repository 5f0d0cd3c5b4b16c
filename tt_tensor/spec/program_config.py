"""How a matmul spreads its work over cores. Sizes count tiles; `constraints.check` says whether they suit a case."""

from __future__ import annotations

from typing import Any, ClassVar

from tt_tensor.arguments import as_flag, as_int, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec.cores import CoreCoord, CoreGrid, as_core
from tt_tensor.spec.json_form import JsonValue
from tt_tensor.spec.value import KeywordValue


class MatmulProgramConfig(KeywordValue, JsonValue):
    """What the two multicast configs share."""

    compute_with_storage_grid_size: CoreCoord
    in0_block_w: int
    out_subblock_h: int
    out_subblock_w: int
    out_block_h: int
    out_block_w: int
    per_core_M: int
    per_core_N: int
    fuse_batch: bool
    fused_activation: None

    # Fields of ttnn's that ours lacks, with the values that turn them off.
    _UNSUPPORTED: ClassVar[dict[str, object]] = {"allowed_worker_cores": None}

    def _adopt(self, arguments: dict[str, Any], *flags: str) -> None:
        grid = arguments["compute_with_storage_grid_size"]
        if (activation := arguments["fused_activation"]) is not None:
            raise SpecError(f"tt_tensor has no activations, got {show(activation)}; pass fused_activation=None")
        if isinstance(grid, CoreGrid):
            grid = grid.x, grid.y
        for block, default in (("out_block_h", "per_core_M"), ("out_block_w", "per_core_N")):
            if arguments[block] is None:
                arguments[block] = arguments[default]
        self._freeze(
            compute_with_storage_grid_size=as_core(grid, "compute_with_storage_grid_size"),
            **{name: as_int(arguments[name], name) for name in SIZES},
            **{name: as_flag(arguments[name], name) for name in flags},
            fused_activation=None,
        )

    def _plain(self) -> object:
        return self._fields() | self._UNSUPPORTED

    @classmethod
    def _from_plain(cls, plain: Any) -> MatmulProgramConfig:
        fields = plain | {
            "compute_with_storage_grid_size": CoreCoord._from_plain(plain["compute_with_storage_grid_size"])
        }
        for name, off in cls._UNSUPPORTED.items():
            if (given := fields.pop(name, off)) != off:
                raise SpecError(f"tt_tensor does not support {name}={show(given)}")
        return cls(**fields)


SIZES = ("in0_block_w", "per_core_M", "per_core_N", "out_block_h", "out_block_w", "out_subblock_h", "out_subblock_w")


class MatmulMultiCoreReuseMultiCastProgramConfig(MatmulProgramConfig):
    """Each core of a rectangle computes one block of `per_core_M` by `per_core_N` output tiles."""

    transpose_mcast: bool

    @named
    def __init__(
        self,
        *,
        compute_with_storage_grid_size: CoreCoord | CoreGrid | tuple[int, int],
        in0_block_w: int,
        out_subblock_h: int,
        out_subblock_w: int,
        out_block_h: int | None = None,
        out_block_w: int | None = None,
        per_core_M: int,
        per_core_N: int,
        transpose_mcast: bool,
        fused_activation: None = None,
        fuse_batch: bool = True,
    ) -> None:
        self._adopt(dict(locals()), "transpose_mcast", "fuse_batch")


class MatmulMultiCoreReuseMultiCast1DProgramConfig(MatmulProgramConfig):
    """The cores form a line, and each computes some columns of the output (`mcast_in0`) or some rows."""

    mcast_in0: bool
    gather_in0: bool

    _UNSUPPORTED = MatmulProgramConfig._UNSUPPORTED | {
        "hop_cores": [],
        "num_global_cb_receivers": 1,
        "stream_in1": False,
        "untilize_out": False,
    }

    @named
    def __init__(
        self,
        *,
        compute_with_storage_grid_size: CoreCoord | CoreGrid | tuple[int, int],
        in0_block_w: int,
        out_subblock_h: int,
        out_subblock_w: int,
        out_block_h: int | None = None,
        out_block_w: int | None = None,
        per_core_M: int,
        per_core_N: int,
        fuse_batch: bool,
        fused_activation: None = None,
        mcast_in0: bool,
        gather_in0: bool = False,
    ) -> None:
        self._adopt(dict(locals()), "fuse_batch", "mcast_in0", "gather_in0")
