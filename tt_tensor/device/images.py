"""The host memory behind a buffer.

A chip's image is the buffer's slots in all of its banks, one bank after another. It exists from the first write on,
and chips that were given the same bytes share one until they come to differ.

A tensor's bytes need no image. They are kept as they came, in page order, until a part of them is overwritten or
somebody looks into a bank. So an op copies nothing, and a model in files can be larger than the host's memory.
"""

from collections.abc import Collection
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tt_tensor.device.pages import Paging
from tt_tensor.native._native import map_zeros
from tt_tensor.threads import threads_for

Bytes = NDArray[np.uint8]

# Smaller images come from the heap, where they cost no system call.
_MAPPED_FROM = 1 << 18


class Elsewhere(Protocol):
    """Pages that are not in memory. `read` returns a copy of some of their bytes, or raises if those are lost."""

    @property
    def size(self) -> int: ...
    def read(self, start: int, size: int) -> Bytes: ...


class Images:
    """What one buffer holds on each chip. Bytes that were never written are zero."""

    def __init__(self, paging: Paging) -> None:
        self._paging = paging
        self._by_chip: dict[int, Bytes] = {}
        self._kept: dict[int, Bytes | Elsewhere] = {}  # for chips that have no image

    def keep(self, chips: Collection[int], pages: Bytes | Elsewhere) -> None:
        """Hold all of the buffer's pages by reference. They must never change."""
        for chip in chips:
            self._by_chip.pop(chip, None)
            self._kept[chip] = pages

    def let_go(self, pages: Bytes, elsewhere: Elsewhere) -> None:
        """Have the chips that still keep `pages` find the same bytes `elsewhere`."""
        self.keep([chip for chip, kept in self._kept.items() if kept is pages], elsewhere)

    def write(self, chips: Collection[int], pages: Bytes, first: int) -> None:
        if not pages.size:
            return
        whole = pages.size == self._paging.num_pages * self._paging.page_size
        if not whole:
            for chip in chips:
                self._make_image(chip)
        groups = [list(chips)] if whole else self._sharing(chips)
        for group in groups:
            old = self._by_chip.get(group[0])
            if old is not None and not any(held is old and chip not in group for chip, held in self._by_chip.items()):
                image = old
            elif old is None or whole:
                image = self._blank(written=pages.size)
            else:
                image = self._blank(written=old.size)
                image[:] = old
            self._paging.dealer.deal(pages, first, image, threads_for(pages.size))
            self._by_chip.update(dict.fromkeys(group, image))
            for chip in group:
                self._kept.pop(chip, None)

    def read(self, chips: Collection[int], first: int, count: int, *, share: bool = False) -> dict[int, Bytes]:
        """Return a fresh array for each chip. Chips that share an image, or have none, share the array.

        With `share`, all pages are wanted and will not be changed, so those that were kept are returned themselves.
        """
        size = count * self._paging.page_size
        results: dict[int, Bytes] = {}
        held = self._by_chip | self._kept
        for chip in chips:
            image = held.get(chip)
            if id(image) in results:
                continue
            if image is None or not size:
                results[id(image)] = np.zeros(size, np.uint8)
            elif not isinstance(image, np.ndarray):
                results[id(image)] = image.read(first * self._paging.page_size, size)
            elif chip in self._kept:
                results[id(image)] = image if share else image[first * self._paging.page_size :][:size].copy()
            else:
                results[id(image)] = pages = np.empty(size, np.uint8)
                self._paging.dealer.gather(image, first, pages, threads_for(size))
        return {chip: results[id(held.get(chip))] for chip in chips}

    def bank(self, chip: int, bank_index: int) -> Bytes | None:
        """Return a view of the buffer's slots in one bank, or None if the chip was never written."""
        self._make_image(chip)
        image = self._by_chip.get(chip)
        return None if image is None else image.reshape(len(self._paging.banks), -1)[bank_index]

    def _make_image(self, chip: int) -> None:
        if (pages := self._kept.get(chip)) is not None:
            chips = [other for other, kept in self._kept.items() if kept is pages]
            self.write(chips, pages if isinstance(pages, np.ndarray) else pages.read(0, pages.size), 0)

    def _sharing(self, chips: Collection[int]) -> list[list[int]]:
        # Unwritten chips stay apart, so that a shared image is always a full one, and copying it wastes nothing.
        groups: dict[tuple[bool, int], list[int]] = {}
        for chip in chips:
            image = self._by_chip.get(chip)
            groups.setdefault((False, chip) if image is None else (True, id(image)), []).append(chip)
        return list(groups.values())

    def _blank(self, written: int) -> Bytes:
        size = self._paging.dealer.image_size
        return np.zeros(size, np.uint8) if size < _MAPPED_FROM else map_zeros(size, dense=2 * written >= size)
