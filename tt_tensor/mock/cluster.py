"""The description of a board's chips, cards and cables that ttnn reads in place of the hardware."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tt_tensor.device.boards import Arch, Board

Place = tuple[int, int]  # a row and a column of the board's mesh


@dataclass(frozen=True)
class Wiring:
    """What ttnn wants to know of a board beyond `Board`. A mask has a bit for each unit that is switched off."""

    card: str
    card_code: int
    chips_per_card: int = 1
    links: int = 0  # between neighbours
    tensix_mask: int = 0
    dram_mask: int = 0
    ethernet_mask: int = 0
    trays: tuple[int, ...] = ()  # the bus of each quarter of a galaxy, row by row


_WIRINGS = {
    "n150": Wiring("n150", 0x18, tensix_mask=64),
    "n300": Wiring("n300", 0x14, chips_per_card=2, links=2, tensix_mask=65),
    "t3k": Wiring("n300", 0x14, chips_per_card=2, links=2, tensix_mask=65),
    "galaxy": Wiring("ubb", 0x35, chips_per_card=32, links=4, trays=(0xC0, 0x00, 0x40, 0x80)),
    "p100": Wiring("p100", 0x43, tensix_mask=192, dram_mask=8, ethernet_mask=16383),
    "p150": Wiring("p150", 0x40, tensix_mask=192, ethernet_mask=288),
    "p300": Wiring("p300", 0x45, chips_per_card=2, links=2, tensix_mask=192, ethernet_mask=288),
    "p150x4": Wiring("p150", 0x41, links=4, tensix_mask=192, ethernet_mask=288),
    "p150x8": Wiring("p150", 0x41, links=2, tensix_mask=128, ethernet_mask=288),
    "bh-galaxy": Wiring(
        "ubb_blackhole", 0x47, 32, links=2, tensix_mask=128, ethernet_mask=288, trays=(0x00, 0x40, 0xC0, 0x80)
    ),
}

# The chips on PCIe come first, and stand in the middle. The other chip of each card is beside its own.
_T3K_PLACES = [(0, 1), (1, 1), (0, 2), (1, 2), (0, 0), (1, 0), (0, 3), (1, 3)]
_CARD_CODE_SHIFT = 36


def describe_cluster(board: Board) -> dict[str, Any]:
    """Return the description, for `TT_METAL_MOCK_CLUSTER_DESC_PATH`. ttnn reads it as JSON or YAML."""
    wiring, places = _WIRINGS[board.name], _places(board)
    chips = range(board.chips)
    cards = board.chips // wiring.chips_per_card
    on_pcie = range(cards) if wiring.card == "n300" else chips
    description = {
        "arch": dict.fromkeys(chips, board.arch.name.lower()),
        "chips": {},
        "chip_unique_ids": {chip: chip + 1 for chip in chips},
        "ethernet_connections": list(_cables(board, wiring, places)),
        "chips_with_mmio": [{chip: chip} for chip in on_pcie],
        "harvesting": {chip: _harvesting(board, wiring, chip) for chip in chips},
        "boards": [_card(wiring, card, chips[card::cards]) for card in range(cards)],
    }
    if wiring.card in ("n150", "n300"):
        description["chips"] = {chip: [column, row, 0, 0] for chip, (row, column) in enumerate(places)}
    if wiring.card == "p300":
        description["asic_locations"] = {chip: chip for chip in chips}
    if wiring.trays:
        seats = [_seat(board, place) for place in places]
        description["chip_to_bus_id"] = {chip: hex(wiring.trays[tray] + at) for chip, (tray, at) in enumerate(seats)}
        description["asic_locations"] = {chip: at for chip, (_, at) in enumerate(seats)}
    return description


def _places(board: Board) -> list[Place]:
    """Return where each chip stands, in the order of their ids."""
    if board.name == "t3k":
        return _T3K_PLACES
    rows, columns = board.mesh
    return list(itertools.product(range(rows), range(columns)))


def _seat(board: Board, place: Place) -> tuple[int, int]:
    """Return a galaxy chip's tray, and its number there. Each tray counts from its corner of the mesh."""
    (row, column), (rows, columns) = place, board.mesh
    tray = 2 * (2 * row // rows) + 2 * column // columns
    down, across = min(row, rows - 1 - row), min(column, columns - 1 - column)
    return tray, 1 + down + across * rows // 2


def _neighbours(board: Board, wiring: Wiring, places: list[Place]) -> Iterator[tuple[int, int]]:
    rows, columns = board.mesh
    for chip, (row, column) in enumerate(places):
        for place in ((row, column + 1), (row + 1, column)):
            if wiring.trays:  # a galaxy is a torus
                place = place[0] % rows, place[1] % columns
            if place in places:
                yield chip, places.index(place)


def _cables(board: Board, wiring: Wiring, places: list[Place]) -> Iterator[list[dict[str, int]]]:
    first_channel = 4 if board.arch is Arch.BLACKHOLE else 0
    used: Counter[int] = Counter()
    for ends in _neighbours(board, wiring, places):
        for _ in range(wiring.links):
            yield [{"chip": chip, "chan": first_channel + used[chip]} for chip in ends]
            used.update(ends)


def _harvesting(board: Board, wiring: Wiring, chip: int) -> dict[str, int]:
    # A Blackhole has two PCIe cores and uses one. The chips of a p300 face each other.
    pcie_mask = 1 if wiring.card == "p300" and chip == 1 else 2
    return {
        "noc_translation": True,
        "harvest_mask": wiring.tensix_mask,
        "dram_harvesting_mask": wiring.dram_mask,
        "eth_harvesting_mask": wiring.ethernet_mask,
        "pcie_harvesting_mask": pcie_mask if board.arch is Arch.BLACKHOLE else 0,
    }


def _card(wiring: Wiring, number: int, chips: range) -> list[dict[str, Any]]:
    board_id = wiring.card_code << _CARD_CODE_SHIFT | number + 1
    return [{"board_id": board_id}, {"board_type": wiring.card}, {"chips": list(chips)}]
