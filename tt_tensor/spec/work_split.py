"""Choosing runs of cores in a grid, and dealing work out to them."""

import itertools
from typing import Any

from tt_tensor.arguments import as_flag, as_int, call_form, expect, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.cores import CoreCoord, CoreRange, CoreRangeSet, as_core, corerange_to_cores, rectangle

_MOST_LISTED = 1 << 20


@named
def num_cores_to_corerangeset(
    target_num_cores: int, grid_size: CoreCoord | tuple[int, int], row_wise: bool = False
) -> CoreRangeSet:
    """Return the first cores of a grid, counted column by column unless `row_wise`.

    >>> tt.num_cores_to_corerangeset(10, (8, 8), row_wise=True)
    CoreRangeSet([CoreRange((0, 0), (7, 0)), CoreRange((0, 1), (1, 1))])
    """
    grid = _whole(grid_size)
    count = as_int(target_num_cores, "target_num_cores", 0, grid.num_cores() + 1)
    return _run(grid, range(count), as_flag(row_wise, "row_wise"))


@named
def num_cores_to_corerangeset_in_subcoregrids(
    start_core: CoreCoord, target_num_cores: int, sub_core_grids: CoreRangeSet, row_wise: bool = False
) -> CoreRangeSet:
    """Return cores from `start_core` on, through each rectangle of `sub_core_grids` in turn.

    >>> tt.num_cores_to_corerangeset_in_subcoregrids((0, 1), 2, tt.num_cores_to_corerangeset(4, (2, 2)))
    CoreRangeSet([CoreRange((0, 1), (0, 1)), CoreRange((1, 0), (1, 0))])
    """
    grid = expect(sub_core_grids, CoreRangeSet, "sub_core_grids")
    start = as_core(start_core, "start_core")
    row_wise = as_flag(row_wise, "row_wise")
    first = 0
    for part in grid.ranges():
        if part.contains(start):
            x = start.x - part.start.x
            y = start.y - part.start.y
            size = part.grid_size()
            first += y * size.x + x if row_wise else x * size.y + y
            count = as_int(target_num_cores, "target_num_cores", 1, grid.num_cores() - first + 1)
            return _run(grid, range(first, first + count), row_wise)
        first += part._count()
    raise SpecError(f"start_core {start} is not in {grid}; name one of its cores")


@named
def split_work_to_cores(
    grid_size: CoreCoord | CoreRangeSet | None = None,
    units_to_divide: int | None = None,
    row_wise: bool = False,
    *,
    core_grid: CoreRangeSet | None = None,
) -> tuple[int, CoreRangeSet, CoreRangeSet, CoreRangeSet, int, int]:
    """Deal units of work out evenly to a grid, which is given by its size or as a `CoreRangeSet`.

    The result is: how many cores work, those cores, a first and a second group of them, and the units for each core
    of either group. The second group gets one unit less, and is empty if the work divides evenly.

    >>> count, _, _, _, more, fewer = tt.split_work_to_cores(tt.CoreCoord(2, 2), 9)
    >>> count, more, fewer
    (4, 3, 2)
    """
    if (grid_size is None) == (core_grid is None):
        raise SpecError("give either grid_size or core_grid")
    given = core_grid if grid_size is None else grid_size
    grid = given if isinstance(given, CoreRangeSet) else _whole(given)
    units = as_int(units_to_divide, "units_to_divide")
    row_wise = as_flag(row_wise, "row_wise")
    if units and not grid.num_cores():
        raise SpecError("the grid has no cores; give it at least one")
    count = min(units, grid.num_cores())
    each, extra = divmod(units, count or 1)
    cores = range(count)
    working, first, second = (
        _run(grid, run, row_wise) for run in (cores, cores[: extra or count], cores[extra or count :])
    )
    return count, working, first, second, each + bool(extra), each if extra else 0


@named
def grid_to_cores(*args: Any, **kwargs: Any) -> list[CoreCoord]:
    """List cores, column by column unless `row_wise`: `(num_cores, grid_size_x, grid_size_y)`, or `(start, end)`.

    >>> [(core.x, core.y) for core in tt.grid_to_cores(3, 2, 2)]
    [(0, 0), (0, 1), (1, 0)]
    """

    def first(num_cores: int, grid_size_x: int, grid_size_y: int, row_wise: bool = False) -> list[CoreCoord]:
        grid = _whole((grid_size_x, grid_size_y))
        count = as_int(num_cores, "num_cores", 0, min(grid.num_cores(), _MOST_LISTED) + 1)
        return corerange_to_cores(grid, count, row_wise)

    def between(start: CoreCoord, end: CoreCoord, row_wise: bool = False) -> list[CoreCoord]:
        grid = CoreRangeSet([CoreRange(start, end)])
        return corerange_to_cores(grid, as_int(grid.num_cores(), "the number of cores", 0, _MOST_LISTED + 1), row_wise)

    corners = isinstance(args[0] if args else kwargs.get("start"), CoreCoord | tuple | list)
    return call_form(
        between if corners else first, args, kwargs, "(num_cores, grid_size_x, grid_size_y) or (start, end)"
    )


def _whole(grid_size: object) -> CoreRangeSet:
    size = as_core(grid_size, "grid_size")
    return rectangle(size.x, size.y) if size.x and size.y else CoreRangeSet([])


def _run(grid: CoreRangeSet, run: range, row_wise: bool) -> CoreRangeSet:
    """The cores whose numbers are in `run`. Of each rectangle, that is part of a line, whole lines, and part of one."""
    if len(run) == grid.num_cores():
        return grid
    found: list[CoreRange] = []
    parts = grid.ranges()
    for part, before in zip(parts, itertools.accumulate(map(CoreRange._count, parts), initial=0), strict=False):
        start, stop = max(run.start - before, 0), min(run.stop - before, part._count())
        if start >= stop:
            continue
        line = part.grid_size().x if row_wise else part.grid_size().y
        whole = (at for at in (start + -start % line, stop - stop % line) if start < at < stop)
        for first, end in itertools.pairwise(sorted({start, stop, *whole})):
            corners = (divmod(at, line)[:: -1 if row_wise else 1] for at in (first, end - 1))
            start_core, end_core = (CoreCoord(part.start.x + x, part.start.y + y) for x, y in corners)
            if found and _continues(found[-1], start_core, end_core, row_wise):
                start_core = found.pop().start
            found.append(CoreRange(start_core, end_core))
    return CoreRangeSet(found)


def _continues(last: CoreRange, start: CoreCoord, end: CoreCoord, row_wise: bool) -> bool:
    """Whether the lines from `start` to `end` are more of the same after those of `last`."""
    if row_wise:
        return (start.x, end.x, start.y) == (last.start.x, last.end.x, last.end.y + 1)
    return (start.y, end.y, start.x) == (last.start.y, last.end.y, last.end.x + 1)
