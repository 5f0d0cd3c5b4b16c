"""A folder of checkpoint files, on this machine."""

import os

from tt_tensor.checkpoint.sources.stored import AnyFile, File
from tt_tensor.serialization.paths import access_error


class Folder:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise access_error("read", self.path, error) from None

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.path, name))

    def file(self, name: str) -> AnyFile:
        return File.at(os.path.join(self.path, name))
