"""Ctrl-C and its like. The first asks a sweep to checkpoint and leave, and a second ends it at once."""

import atexit
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from sweeper.host import scratch

INTERRUPTED = 130
LEAVE_SECONDS = 9
ECHO_SECONDS = 0.05  # a wrapper such as `timeout` sends one signal twice


@dataclass
class _State:
    asked: float | None = None  # when
    deferring: bool = False
    owned: bool = False  # whether the process is the command's, and not a user's program


_state = _State()


def asked() -> bool:
    return _state.asked is not None


def ask() -> None:
    _state.asked = _state.asked or time.monotonic()
    if _state.owned:
        _limit_leaving()


def own() -> None:
    """For the command, which may end its whole process."""
    _state.owned = True
    for number in _numbers():
        signal.signal(number, _handle)
    heard, sent = os.pipe()
    os.set_blocking(sent, False)
    signal.set_wakeup_fd(sent)
    threading.Thread(target=_listen, args=(heard, _numbers()), daemon=True).start()


@contextmanager
def deferred() -> Iterator[None]:
    """Within it, the first signal only makes `asked` true. KeyboardInterrupt then comes at its end."""
    with ExitStack() as undo:
        for number in _numbers() if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.signal(number, _handle))
        _state.deferring = True
        try:
            yield
        finally:
            interrupted, _state.deferring = asked(), False
            _state.asked = _state.asked if _state.owned else None
            if interrupted:  # also in place of an error that leaving has caused
                raise KeyboardInterrupt


def leave(status: int) -> NoReturn:
    """End the command without waiting for its threads, or tearing down its modules."""
    atexit._run_exitfuncs()
    scratch.remove_own()
    os._exit(status)


def vanish() -> NoReturn:
    """End the command now, with all that it started. The store is whole at every moment."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    scratch.remove_own()
    os._exit(INTERRUPTED)


def _numbers() -> list[signal.Signals]:
    """A shell's background job starts out ignoring SIGINT, and should not. Under nohup, SIGHUP stays ignored."""
    return [
        signal.SIGINT,
        signal.SIGTERM,
        *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN),
    ]


def _listen(pipe: int, numbers: list[signal.Signals]) -> None:
    """A handler waits until the main thread is back from Ray or SQLite, and then runs once for several signals."""
    first = None
    while True:
        if os.read(pipe, 1)[0] in numbers:
            first = first or time.monotonic()
            if time.monotonic() - first > ECHO_SECONDS:
                vanish()
            _limit_leaving()


def _limit_leaving() -> None:
    timer = threading.Timer(LEAVE_SECONDS, vanish)
    timer.daemon = True
    timer.start()


def _handle(*_: object) -> None:
    if _state.asked is None:
        ask()
        if not _state.deferring:
            raise KeyboardInterrupt
    elif time.monotonic() - _state.asked > ECHO_SECONDS:
        if _state.owned:
            vanish()
        raise KeyboardInterrupt
