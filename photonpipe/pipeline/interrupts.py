"""Holding Ctrl-C and SIGTERM back until a block is fully booked, so that no account or file is left half changed."""

import signal
import threading
from types import FrameType
from typing import Any, Self

_LONGEST_DELAY_S = 0.5


class Interrupts:
    """While `held`, a signal waits for `deliver`, though never for long. Otherwise it acts at once."""

    def __init__(self) -> None:
        self.held = True
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        self.held = False
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._handlers.items():
                if signal.getsignal(number) == self._receive:
                    signal.signal(number, handler)
        self.deliver()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self.pending is not None:
            self.deliver()
        elif self.held:
            self.pending = number
            self._reminder = threading.Timer(_LONGEST_DELAY_S, signal.raise_signal, [number])
            self._reminder.start()
        else:
            self._handlers[number](number, frame)

    def deliver(self) -> None:
        if (number := self.pending) is not None:
            self._reminder.cancel()
            self.pending = None
            self._handlers[number](number, None)
