"""The one lock of the emulation.

Every transfer runs to its end under it, so each queue keeps its order. It is re-entrant because the garbage collector
can free a buffer at any line, and `fork` waits for it, so that a child never inherits half a transfer.
"""

import os
import threading

LOCK = threading.RLock()

os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
