"""Where each page of a buffer lands: [page index, DRAM bank or [core x, core y], address].

Two things were not recorded straight from ttnn's page report:
- The report leaves DRAM out. An interleaved DRAM buffer was laid out from the address, page
  stride and bank count that ttnn gives; a sharded one from the report on the same tensor in L1.
- Metal deals interleaved L1 pages to the cores in a shuffled order. Any order passes here, as long
  as it stays within the compute grid: cores are numbered as they first appear.
"""

import json

from conformance.suites.allocator import BOARDS, allocate
from conformance.suites.builders import digest, open_board


def locate_pages(tensor):
    return [
        [page.index, page.bank if page.core is None else [page.core.x, page.core.y], page.address]
        for page in tensor.buffer_pages()
    ]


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
        pages = locate_pages(tensor)
        tt.deallocate(tensor)
    finally:
        tt.close_mesh_device(device)
    if case["memory"] == {"buffer": "L1"}:
        pages = list(number_cores(pages, case["board"]))
    return {"count": len(pages), "first": pages[:6], "last": pages[-1:], "digest": digest(json.dumps(pages).encode())}
