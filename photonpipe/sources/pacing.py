"""Waiting for a moment that is closer than the operating system can sleep."""

import os
import time
from collections.abc import Callable

# A sleep overruns by 50 to 100 us, which is several frames of a fast sensor.
_SLEEP_MARGIN_NS = 200_000

give_way: Callable[[], None] = getattr(os, "sched_yield", lambda: None)
"""For loops that spin: ZeroMQ's own threads need a core too. Windows has no such call."""


def wait_until(deadline_ns: int) -> int:
    """Return the time on `time.perf_counter_ns` as soon as it reaches the deadline."""
    while (now_ns := time.perf_counter_ns()) < deadline_ns:
        if deadline_ns - now_ns > _SLEEP_MARGIN_NS:
            time.sleep((deadline_ns - now_ns - _SLEEP_MARGIN_NS) / 1e9)
        else:
            give_way()
    return now_ns
