"""A seeded fault harness: harm the real command, run it again, and compare with an undisturbed run.

A seed fixes the fault and its moment. The machine's own timing still varies.
"""

import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from sweeper.analysis.wording import table
from sweeper.tracking.location import configure_environment

TRANSFORMER_EVERY = 10


class Ending(NamedTuple):
    fault: str
    in_commit: bool
    breach: str | None


def show(seeds: range, only: list[str], jobs: int) -> bool:
    """Whether every promise was kept. A breach's folder and log stay, to be looked into."""
    configure_environment()
    from benchmarks.faults.audit import Stored, audit
    from benchmarks.faults.injuries import FAULTS
    from benchmarks.faults.scene import Scene
    from benchmarks.faults.services import HOST, KEYS, S3_PORT, Services, has_s3

    lacking = {"a full disk": os.geteuid() != 0, "the object store down": not has_s3()}
    for name in filter(lacking.get, lacking):
        print(f"Left out, for want of root or of SeaweedFS's `weed`: {name}.")
    names = list(FAULTS)
    chosen = [name for name in names if not lacking.get(name) and any(word in name for word in only or [""])]
    top, lock = Path(tempfile.mkdtemp(prefix="f", dir="/tmp")), Lock()  # short, for Ray's sockets
    os.environ.update(
        KEYS, AWS_ENDPOINT=f"http://{HOST}:{S3_PORT}", MLFLOW_TRACKING_URI=f"sqlite:///{top / 'served.db'}"
    )
    os.chdir(top)

    @cache
    def undisturbed(subject: str) -> Stored:
        with ExitStack() as undo:
            scene = Scene(top / f"ref-{subject[0]}", subject, 0, services, undo)
            scene.start()
            scene.ends(0)
            return Stored.of(scene)

    def one(seed: int) -> Ending:
        name = names[seed % len(names)]
        real = seed % TRANSFORMER_EVERY == TRANSFORMER_EVERY - 1 and "download" not in name
        with lock:
            expected = undisturbed(subject := "transformer" if real else "numpy")
        for attempt in count():  # until the fault comes before the sweep's end
            began, breach = time.monotonic(), None
            with ExitStack() as undo:
                scene = Scene(top / f"{seed}-{attempt}", subject, 1000 * seed + attempt, services, undo)
                try:
                    if not FAULTS[name](scene):
                        continue
                    scene.start()
                    scene.ends(0)
                    audit(scene, expected)
                except Exception as found:
                    breach = f"{found!r} ({scene.log})"
            if not breach:
                shutil.rmtree(scene.folder)
            print(
                f"{seed:>4} {name}, {time.monotonic() - began:.0f} s: {breach or 'kept'}",
                file=sys.stderr,
                flush=True,
            )
            return Ending(name, scene.in_commit, breach)
        raise AssertionError

    with ExitStack() as closing, ThreadPoolExecutor(jobs) as pool:
        services = Services(top, closing)
        endings = list(pool.map(one, [seed for seed in seeds if names[seed % len(names)] in chosen]))
    runs, during = Counter(e.fault for e in endings), Counter(e.fault for e in endings if e.in_commit)
    broken = Counter(e.fault for e in endings if e.breach)
    rows = [(name, *(str(own[name]) for own in (runs, during, broken))) for name in runs]
    print(table(("fault", "runs", "during a commit", "with a promise broken"), rows))
    if not broken:
        shutil.rmtree(top)
    return not broken
