"""Stop a single-photon camera's exposure as soon as the answer is sure enough."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this as it is imported, and otherwise reports to its vendor.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from .deciding.classifier import Classifier as Classifier
    from .deciding.decision import Decision as Decision
    from .deciding.search import Search as Search
    from .deciding.watcher import Watcher as Watcher
    from .errors import PhotonpipeError as PhotonpipeError
    from .log.load import load_run as load_run
    from .pipeline.run import run as run
    from .pixelmap.mapping import Mapping as Mapping
    from .sources.registry import open as open

# Importing numba and ONNX Runtime takes most of a second, which `--help` must not pay.
_HOMES = {
    "Classifier": ".deciding.classifier",
    "Decision": ".deciding.decision",
    "Mapping": ".pixelmap.mapping",
    "PhotonpipeError": ".errors",
    "Search": ".deciding.search",
    "Watcher": ".deciding.watcher",
    "load_run": ".log.load",
    "open": ".sources.registry",
    "run": ".pipeline.run",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
