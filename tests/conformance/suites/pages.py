"""Where each page of a buffer lands: [page index, DRAM bank or [core x, core y], address].

Two things are not taken straight from ttnn's page report:
- The report leaves DRAM out. An interleaved DRAM buffer is laid out here from the address, page
  stride and bank count that ttnn gives; a sharded one from the report on the same tensor in L1.
- Metal deals interleaved L1 pages to the cores in a shuffled order. Any order passes here, as long
  as it stays within the compute grid: cores are numbered as they first appear.
"""

import json

from conformance.suites.allocator import BOARDS, allocate, draw_tensor
from conformance.suites.builders import digest, open_board

KEEP_REFUSALS = False
TWIN_WIDTH = 8


def cases(rng):
    for board in BOARDS:
        for buffer in ["L1"] * 20 + ["DRAM"] * 11 + ["L1_SMALL"] * 3:
            size = rng.randint(1, 1 << rng.randint(8, 15))
            small = 131072 if buffer == "L1_SMALL" else rng.choice([0, 0, 24576])
            yield {"board": board, "l1_small_size": small, **draw_tensor(rng, board, buffer, size)}


def reported_l1_pages(tt, device):
    """The pages of the only buffer in L1."""
    pages = tt._ttnn.reports.get_buffer_pages(device)
    return sorted([page.page_index, [page.core_x, page.core_y], page.page_address] for page in pages)


def interleaved_dram_slots(tt, device, tensor):
    banks = tt.get_memory_view(device, tt.BufferType.DRAM).num_banks
    return [(index, index % banks, index // banks) for index in range(tensor.buffer_num_pages())]


def sharded_dram_slots(tt, device, case):
    """Shard the same tensor over as many L1 cores as it has banks, and read the cores as banks."""
    [[first, _, last, _]] = case["memory"]["grid"]
    count = last - first + 1
    starts = range(0, count, TWIN_WIDTH)
    ranges = [[0, y, min(TWIN_WIDTH, count - start) - 1, y] for y, start in enumerate(starts)]
    twin = allocate(tt, device, {**case, "memory": {**case["memory"], "buffer": "L1", "grid": ranges}})
    base, stride = twin.buffer_address(), twin.buffer_aligned_page_size()
    return [
        (index, first + y * TWIN_WIDTH + x, (address - base) // stride)
        for index, (x, y), address in reported_l1_pages(tt, device)
    ]


def locate_pages(tt, device, tensor, case):
    if tt.__name__ != "ttnn":
        return [
            [page.index, page.bank if page.core is None else [page.core.x, page.core.y], page.address]
            for page in tensor.buffer_pages()
        ]
    if case["memory"]["buffer"] != "DRAM":
        return reported_l1_pages(tt, device)
    if "grid" in case["memory"]:
        slots = sharded_dram_slots(tt, device, case)
    else:
        slots = interleaved_dram_slots(tt, device, tensor)
    base, stride = tensor.buffer_address(), tensor.buffer_aligned_page_size()
    return [[index, bank, base + slot * stride] for index, bank, slot in slots]


def number_cores(pages, board):
    width, height, _, _ = BOARDS[board]
    numbers = {}
    for index, (x, y), address in pages:
        number = numbers.setdefault((x, y), len(numbers))
        yield [index, number if x < width and y < height else "outside the grid", address]


def observe(tt, case):
    device = open_board(tt, case["board"], l1_small_size=case["l1_small_size"])
    try:
        tensor = allocate(tt, device, case)
        pages = locate_pages(tt, device, tensor, case)
        tt.deallocate(tensor)
    finally:
        tt.close_mesh_device(device)
    if case["memory"] == {"buffer": "L1"}:
        pages = list(number_cores(pages, case["board"]))
    return {"count": len(pages), "first": pages[:6], "last": pages[-1:], "digest": digest(json.dumps(pages).encode())}
