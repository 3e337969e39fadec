"""Real servers on loopback, and a relay in front of one that can fail or be slow."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock, Thread

from sweeper.tracking import server

HOST, S3_PORT, MLFLOW_PORT = "127.0.0.1", 8333, 5055
KEYS = {"AWS_ACCESS_KEY_ID": "harness", "AWS_SECRET_ACCESS_KEY": "harness-secret", "AWS_ALLOW_HTTP": "true"}


class Services:
    """Each starts when it is first asked for."""

    def __init__(self, folder: Path, undo: ExitStack) -> None:
        self._folder, self._undo, self._lock = folder, undo, Lock()
        self._start = cache(lambda start: start())

    def mlflow(self) -> int:
        with self._lock:
            self._start(self._mlflow)
        return MLFLOW_PORT

    def s3(self) -> int:
        with self._lock:
            self._start(self._s3)
        return S3_PORT

    def _mlflow(self) -> None:
        self._undo.enter_context(server.serve(MLFLOW_PORT))

    def _s3(self) -> None:
        (folder := self._folder / "s3").mkdir()
        options = [f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3", "-s3.port.iceberg=0"]
        options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=30"]
        quiet, env = subprocess.DEVNULL, os.environ | KEYS
        weed = subprocess.Popen(["weed", "server", *options], env=env, cwd=folder, stdout=quiet, stderr=quiet)
        self._undo.callback(weed.wait)
        self._undo.callback(weed.kill)
        for _ in range(60):
            bucket = b"s3.bucket.create -name sweeps\ns3.bucket.list\n"
            made = subprocess.run(["weed", "shell"], input=bucket, env=env, capture_output=True, timeout=120)
            with suppress(OSError), socket.create_connection((HOST, S3_PORT)):
                if b"size" in made.stdout:
                    return
            time.sleep(1)
        raise RuntimeError("SeaweedFS did not start.")


def has_s3() -> bool:
    return bool(shutil.which("weed"))


class Relay:
    """While it is `down`, it cuts every connection, also between a request and its answer."""

    def __init__(self, port: int, undo: ExitStack) -> None:
        self.down, self.delay = False, 0.0
        self._target, self._listener = port, undo.enter_context(socket.create_server((HOST, 0)))
        undo.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}"
        Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection((HOST, self._target))
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    Thread(target=self._pass, args=pair, daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(2**20)) and not self.down:
                time.sleep(self.delay)
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()


class Download(ThreadingHTTPServer):
    """It serves `content` at any path, under the length of what it first had."""

    def __init__(self, content: bytes, undo: ExitStack) -> None:
        self.content, own = content, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response(200)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(own.content)

            def log_message(self, *_: object) -> None: ...

        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}/data"
        Thread(target=self.serve_forever, daemon=True).start()
        undo.callback(self.server_close)
        undo.callback(self.shutdown)
