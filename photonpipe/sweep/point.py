"""Running one point of a sweep, in whichever process was given it."""

import io
import json
import math
from collections.abc import Mapping
from importlib.metadata import version

import h5py
import numpy as np
from msgspec.structs import astuple

from ..deciding.classifier import Classifier
from ..errors import InputError, PhotonpipeError
from ..log.curve import Curve
from ..log.header import LOG, write_header
from ..log.rows import ACCOUNT, TRIAL, pack_trial, units_of
from ..pipeline.records import Account, Observer, Setup, Trial
from ..pipeline.run import run
from ..sources.registry import checked_options
from ..sources.registry import open as open_source
from .grid import Job, Result

_MAPPING_OPTIONS = "calibration", "roi", "bin", "rotate", "flip"
_TIMINGS = "latency_s", "queue_s", "link_s", "decide_s"


def run_point(job: Job, real_names: Mapping[str, str]) -> Result:
    """`real_names` gives the user's path for each copy of a file that the job reads."""
    log = _MemoryLog()
    try:
        _run(job, log)
    except (PhotonpipeError, OSError) as error:
        return Result(failure=_renamed(str(error), real_names))
    return Result(log.image(real_names))


def _run(job: Job, log: Observer) -> None:
    if (here := version("photonpipe")) != job.version:
        raise InputError(f"A worker has photonpipe {here}. Install version {job.version} on every worker.")
    options = dict(job.options)
    mapping = checked_options(run, "sweep", {name: options.pop(name) for name in _MAPPING_OPTIONS if name in options})
    with open_source(job.source, **options) as source:
        sensor = source.sensor
        if sensor.live:
            raise InputError(f"{job.source}: a paced source loses frames by chance. Sweep it unpaced.")
        is_emulator = job.source.partition(":")[0] == "emulator"  # Even untriggered, it never runs out.
        trials = job.trials or ((sensor.trials or 1) if is_emulator else None)
        classifier = Classifier(job.model, error=job.error, exposure_frames=job.exposure_frames)
        for _ in run(source, classifier, trials=trials, observers=[log], **mapping):
            pass


class _MemoryLog(Observer):
    """A log without the timings, which alone would differ from one worker to the next."""

    def start(self, setup: Setup) -> None:
        self._setup, self._rows = setup, bytearray()

    def trial(self, trial: Trial) -> None:
        self._rows += pack_trial(trial)

    def close(self, account: Account, *, hurry: bool) -> None:
        self._account = account

    def image(self, real_names: Mapping[str, str]) -> bytes:
        trials = np.frombuffer(self._rows, TRIAL)
        for column in _TIMINGS:
            trials[column] = math.nan
        curve = Curve()
        curve.add(trials)
        account = np.array([("decisions", *astuple(self._account))], ACCOUNT)
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            write_header(file, LOG, self._setup.sensor, self._setup)
            quoted = {json.dumps(copy)[1:-1]: json.dumps(name)[1:-1] for copy, name in real_names.items()}
            for part in "sensor", "decider", "settings":
                file.attrs[part] = _renamed(file.attrs[part], quoted)
            for name, rows in ("trials", trials), ("curve", curve.rows()), ("account", account):
                table = file.create_dataset(name, data=rows, compression="gzip", compression_opts=1, shuffle=True)
                table.attrs.update({f"{column}_unit": unit for column, unit in units_of(rows.dtype).items()})
        return image.getvalue()


def _renamed(text: str, real_names: Mapping[str, str]) -> str:
    for copy, name in real_names.items():
        text = text.replace(copy, name)
    return text
