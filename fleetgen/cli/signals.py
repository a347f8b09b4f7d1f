"""Lets a command clean up, whichever signal stops it."""

from __future__ import annotations

import signal

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_signals() -> None:
    """From now on, the first signal to stop raises KeyboardInterrupt, and later ones are ignored."""
    for stop in _STOP_SIGNALS:
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # under `nohup`, outlive the terminal
            signal.signal(stop, _interrupt)


def _interrupt(*_: object) -> None:
    for stop in _STOP_SIGNALS:  # a second signal must not cut the cleaning up short
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt
