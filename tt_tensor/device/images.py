"""The host memory behind a buffer.

A chip's image is the buffer's slots in all of its banks, one bank after another. It exists from the first write on,
and chips that were given the same bytes share one until they come to differ.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from tt_tensor.device._native import map_zeros
from tt_tensor.device.paging import Paging
from tt_tensor.threads import threads_for

Bytes = NDArray[np.uint8]

# Smaller images come from the heap, where they cost no system call.
_MAPPED_FROM = 1 << 18


class Images:
    """What one buffer holds on each chip. Bytes that were never written are zero."""

    def __init__(self, paging: Paging) -> None:
        self._paging = paging
        self._by_chip: dict[int, Bytes] = {}

    def write(self, chips: Collection[int], pages: Bytes, first: int) -> None:
        if not pages.size:
            return
        whole = pages.size == self._paging.num_pages * self._paging.page_size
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

    def read(self, chips: Collection[int], first: int, count: int) -> dict[int, Bytes]:
        """Return a fresh array for each chip. Chips that share an image, or have none, share the array."""
        size = count * self._paging.page_size
        results: dict[int, Bytes] = {}
        for chip in chips:
            image = self._by_chip.get(chip)
            if id(image) in results:
                continue
            if image is None or not size:
                results[id(image)] = np.zeros(size, np.uint8)
            else:
                results[id(image)] = pages = np.empty(size, np.uint8)
                self._paging.dealer.gather(image, first, pages, threads_for(size))
        return {chip: results[id(self._by_chip.get(chip))] for chip in chips}

    def bank(self, chip: int, bank_index: int) -> Bytes | None:
        """Return a view of the buffer's slots in one bank, or None if the chip was never written."""
        image = self._by_chip.get(chip)
        return None if image is None else image.reshape(len(self._paging.banks), -1)[bank_index]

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
