"""A driver's presence in a store that others share: its heartbeat, its claims, and requests to stop."""

import os
import platform
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Event, Thread
from typing import Self

import psutil

from sweeper.contract.errors import RunError
from sweeper.store.objects import DamagedError, Objects
from sweeper.store.records import Heartbeat, Record

HEARTBEAT_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 30  # seconds without a heartbeat after which a driver is taken for dead


class Claim(Record):
    driver: str


def drivers(objects: Objects) -> list[Heartbeat]:
    """The heartbeats of the drivers that are alive."""
    beats = (heartbeat(objects, name.removesuffix(".json")) for name in objects.names("running"))
    return [beat for beat in beats if beat]


def ask_to_stop(objects: Objects, driver: str) -> None:
    objects.put(f"stops/{driver}.json", Claim(driver=driver))


def remove_dead(objects: Objects) -> None:
    """Remove what dead drivers have left.

    Half-written files go only if no other driver could be writing them.
    """
    dead = [name for name in objects.names("running") if not heartbeat(objects, name.removesuffix(".json"))]
    if not dead:
        return
    for folder in ("claims", "stops"):
        for name in objects.names(folder):
            path = f"{folder}/{name}"
            with suppress(DamagedError):
                claim = objects.get(path, Claim)
                if claim and not heartbeat(objects, claim.driver):
                    objects.delete(path)
    unfinished = objects.unfinished_writes()
    if not drivers(objects):
        for file in unfinished:
            file.unlink(missing_ok=True)
    for name in dead:
        objects.delete(f"running/{name}")


class DriverLease:
    """A context in which a driver writes its heartbeat and holds claims on trials."""

    def __init__(self, objects: Objects, sweep: str, stop: Callable[[], object]) -> None:
        """`stop` is called from another thread, once, if someone asks for that."""
        self.id = uuid.uuid4().hex
        self.settled = False
        self._objects = objects
        self._sweep = sweep
        self._stop = stop
        self._claimed: set[str] = set()
        self._exiting = Event()
        self._thread = Thread(target=self._heartbeat_loop, daemon=True)

    def __enter__(self) -> Self:
        self._write_heartbeat()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._exiting.set()
        self._thread.join()
        with suppress(RunError):  # a later run removes what is left
            for trial in list(self._claimed):
                self.release(trial)
            self._objects.delete(f"stops/{self.id}.json")
            self._objects.delete(f"running/{self.id}.json")

    def claim(self, trial: str) -> bool:
        """Claim a trial, and return False if another live driver has it.

        A claim only saves work: the manifest decides.
        """
        path = f"claims/{trial}.json"
        claim = Claim(driver=self.id)
        if trial not in self._claimed and not self._objects.create(path, claim):
            with suppress(DamagedError):
                other = self._objects.get(path, Claim)
                if other is None or heartbeat(self._objects, other.driver):
                    return False
            self._objects.put(path, claim)
        self._claimed.add(trial)
        return True

    def release(self, trial: str) -> None:
        if trial in self._claimed:
            self._claimed.discard(trial)
            self._objects.delete(f"claims/{trial}.json")

    def _write_heartbeat(self) -> None:
        beat = Heartbeat(
            driver=self.id,
            sweep=self._sweep,
            time=time.time(),
            trials=list(self._claimed.copy()),
            host=_host(),
            process=os.getpid(),
            settled=self.settled,
        )
        self._objects.put(f"running/{self.id}.json", beat)

    def _heartbeat_loop(self) -> None:
        stop_requested = False
        while not self._exiting.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # a store that is failing is for training to report
                self._write_heartbeat()
                if not stop_requested and self._objects.get(f"stops/{self.id}.json", Claim):
                    stop_requested = True
                    self._stop()


def heartbeat(objects: Objects, driver: str) -> Heartbeat | None:
    """A driver's latest heartbeat, or None if the driver is dead."""
    with suppress(DamagedError):
        beat = objects.get(f"running/{driver}.json", Heartbeat)
        if not beat or time.time() - beat.time >= HEARTBEAT_TIMEOUT_SECONDS:
            return None
        if beat.host != _host() or _is_alive(beat.process):  # only a local process can be looked up
            return beat
    return None


def _is_alive(process: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    return False


@cache
def _host() -> str:
    """A name for the scope of process ids. Containers can share a host's name, but not its first process."""
    with suppress(psutil.Error):  # a shared machine may hide other users' processes
        return f"{platform.node()} {psutil.Process(1).create_time():.0f}"
    return platform.node()
