"""Hosts for a test: network namespaces on one bridge, with no route out."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Network:
    """The first host holds the bridge."""

    def __init__(self, names, logs):
        tag = uuid.uuid4().hex[:8]
        self.hosts = {
            name: Host(f"sweeper-{tag}-{name}", f"10.77.0.{n}", logs) for n, name in enumerate(names, 1)
        }

    def __enter__(self):
        first, *others = self.hosts.values()
        try:
            for host in self.hosts.values():
                ip("netns", "add", host.name)
            ip("-n", first.name, "link", "add", "lan", "type", "bridge")
            for number, host in enumerate(others):
                ip(
                    "-n",
                    first.name,
                    "link",
                    "add",
                    f"port{number}",
                    "type",
                    "veth",
                    "peer",
                    "lan",
                    "netns",
                    host.name,
                )
                ip("-n", first.name, "link", "set", f"port{number}", "master", "lan", "up")
            for host in self.hosts.values():
                ip("-n", host.name, "address", "add", f"{host.address}/24", "dev", "lan")
                ip("-n", host.name, "link", "set", "lan", "up")
                ip("-n", host.name, "link", "set", "lo", "up")
        except BaseException:
            self.__exit__()
            raise
        return self.hosts

    def __exit__(self, *_):
        for host in self.hosts.values():
            with suppress(subprocess.CalledProcessError):
                host.kill()
                ip("netns", "delete", host.name)


class Host:
    def __init__(self, name, address, logs):
        self.name, self.address, self.log, self.started = name, address, logs / f"{name}.log", []

    def command(self, arguments, hidden=()):
        """The folders in `hidden` are empty for it, and its own."""
        mounts = "".join(f"mount -t tmpfs none '{folder}' && " for folder in hidden)
        return [
            "ip",
            "netns",
            "exec",
            self.name,
            "sh",
            "-c",
            f'{mounts}exec "$@"',
            "sh",
            *map(str, arguments),
        ]

    def start(self, *arguments, hidden=(), **options):
        with self.log.open("a") as log:
            self.started.append(
                subprocess.Popen(self.command(arguments, hidden), stdout=log, stderr=log, **options)
            )

    def run(self, *arguments, **options):
        return subprocess.run(self.command(arguments), capture_output=True, text=True, timeout=240, **options)

    def kill(self):
        """As when its power is cut. Only what the test started is in its namespace."""
        while processes := ip("netns", "pids", self.name).split():
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)
            time.sleep(0.05)
        for process in self.started:
            process.wait()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found
