"""Every error that photonpipe raises on purpose. Each message names the thing, the cause and the way out."""


class PhotonpipeError(Exception):
    """The base of all the errors below. The command line prints one as a single line."""


class InputError(PhotonpipeError, ValueError):
    """A file, an array or an option from the user is missing, malformed, ambiguous or past a limit."""


class ModelError(InputError):
    """A file is not a usable model, or the model cannot do what was asked of it."""


class CalibrationError(PhotonpipeError):
    """The sensor has hot pixels that no calibration masks, so its answers could not be trusted."""


class SourceError(PhotonpipeError):
    """A camera or a server is absent, silent, busy, or broke its protocol."""


class StorageError(PhotonpipeError):
    """An output file exists already, or cannot be written."""
