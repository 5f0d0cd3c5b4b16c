"""The profiler that ttnn's wheel brings. With no kernel to time, marking a place does nothing."""

from tt_tensor.standin.stops import absent_class

__all__ = ["Profiler", "signpost"]

Profiler = absent_class("tracy.Profiler")


def signpost(header: str, message: str | None = None) -> None:
    pass
