"""Put on a writer process's path, this notes down each change that the process makes to its file."""

import io
import os
import pathlib
import struct

ENTRY = struct.Struct("<qq")


class Journalled(io.FileIO):
    """Each entry is an address and a length, then that many bytes. A length of -1 sets the file's size."""

    def note(self, address, length, content=b""):
        with open(f"{self.name}.journal", "ab") as journal:  # noqa: PTH123
            journal.write(ENTRY.pack(address, length) + content)

    def write(self, content):
        self.note(self.tell(), len(content), bytes(content))
        return super().write(content)

    def truncate(self, size):
        self.note(size, -1)
        return super().truncate(size)


def open_journalled(path, mode="r", *arguments, plain_open=pathlib.Path.open, **options):
    return Journalled(os.fspath(path), "r+") if mode == "r+b" else plain_open(path, mode, *arguments, **options)


if __name__ == "sitecustomize":
    pathlib.Path.open = open_journalled
