import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and real recordings, which are too large to commit."""
    if "PHOTONPIPE_TEST_DATA" not in os.environ:
        pytest.skip("PHOTONPIPE_TEST_DATA is not set")
    return Path(os.environ["PHOTONPIPE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cli():
    """Run the real command. With `check=False` it may fail, but never with a traceback."""

    def run(*arguments, cwd=None, check=True):
        command = [sys.executable, "-m", "photonpipe", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=170)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    return run
