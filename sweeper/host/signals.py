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
EXIT_TIMEOUT_SECONDS = 9
DEBOUNCE_SECONDS = 0.05  # a wrapper such as `timeout` sends one signal twice


@dataclass
class _State:
    asked_at: float | None = None
    deferring: bool = False
    owned: bool = False  # whether the process is the command's, and not a user's program


_state = _State()


def stop_requested() -> bool:
    """Whether the sweep has been asked to stop."""
    return _state.asked_at is not None


def request_stop() -> None:
    """Ask the sweep to stop, as a first signal does."""
    _state.asked_at = _state.asked_at or time.monotonic()
    if _state.owned:
        _start_exit_timer()


def install_handlers() -> None:
    """Take over the process's signals. This is for the command, which may end its whole process."""
    _state.owned = True
    for number in _handled_signals():
        signal.signal(number, _handle)
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    threading.Thread(target=_listen, args=(read_end, _handled_signals()), daemon=True).start()


@contextmanager
def deferred() -> Iterator[None]:
    """Defer the first signal.

    Within this context it only makes `stop_requested` true, and KeyboardInterrupt comes at the end.
    """
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in _handled_signals():
                previous = signal.signal(number, _handle)
                undo.callback(signal.signal, number, previous)
        _state.deferring = True
        try:
            yield
        finally:
            interrupted = stop_requested()
            _state.deferring = False
            if not _state.owned:
                _state.asked_at = None
            if interrupted:  # also in place of an error that leaving has caused
                raise KeyboardInterrupt


def exit_now(status: int) -> NoReturn:
    """End the command without waiting for its threads, or tearing down its modules."""
    atexit._run_exitfuncs()
    scratch.remove_all()
    os._exit(status)


def kill_and_exit() -> NoReturn:
    """End the command now, with all that it started. The store is whole at every moment."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    scratch.remove_all()
    os._exit(INTERRUPTED)


def _handled_signals() -> list[signal.Signals]:
    """The signals that stop a sweep.

    A shell's background job starts out ignoring SIGINT, and should not. Under nohup, SIGHUP stays ignored.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers


def _listen(pipe: int, numbers: list[signal.Signals]) -> None:
    """Watch for signals in a thread: start the exit timer at the first, and exit at a second.

    A handler waits until the main thread is back from Ray or SQLite, and then runs once for several signals.
    """
    first_at = None
    while True:
        if os.read(pipe, 1)[0] in numbers:
            first_at = first_at or time.monotonic()
            if time.monotonic() - first_at > DEBOUNCE_SECONDS:
                kill_and_exit()
            _start_exit_timer()


def _start_exit_timer() -> None:
    timer = threading.Timer(EXIT_TIMEOUT_SECONDS, kill_and_exit)
    timer.daemon = True
    timer.start()


def _handle(*_: object) -> None:
    if _state.asked_at is None:
        request_stop()
        if not _state.deferring:
            raise KeyboardInterrupt
    elif time.monotonic() - _state.asked_at > DEBOUNCE_SECONDS:
        if _state.owned:
            kill_and_exit()
        raise KeyboardInterrupt
