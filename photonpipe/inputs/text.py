"""The one way in which a user's text file is read."""

import os
from pathlib import Path

from ..errors import InputError
from ..limits import MAX_TEXT_BYTES


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, without a byte-order mark and with every line ending in LF."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text. Save it again as UTF-8.") from None
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: a text file may hold {MAX_TEXT_BYTES >> 20} MB at most. Check the path.")
    if "\0" in text:
        raise InputError(f"{path}: the file holds zero bytes, as UTF-16 does. Save it again as UTF-8.")
    return text
