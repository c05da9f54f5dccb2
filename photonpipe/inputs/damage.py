"""Other libraries' complaints about a user's file, as errors of ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError, PhotonpipeError


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Wrap only the calls that parse the file: on a damaged one, parsers raise nearly every built-in exception."""
    try:
        yield
    except PhotonpipeError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: {os.strerror(error.errno) if error.errno else error}. Check the path.") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: it cannot be read as {kind} ({cause}). Check the file, or copy it again.") from None
