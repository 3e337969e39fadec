"""Ray ends a process that touches it while it shuts down."""

import subprocess
import sys

CHURN = """
import gc, threading, time
from sweeper.cluster import session
from sweeper.planning.slots import Slots

def churn():
    while cycles:
        cycles.pop()
        [[] for _ in range(2000)]
        time.sleep(0)

with session.private(Slots(count=1, cpu=1, gpu=0, hardware="CPU", stack=None)):
    import ray

    gc.freeze()  # so that even a full collection is quick, and frequent
    cycles = [[ray.put(1)] for _ in range(5000)]
    for cycle in cycles:
        cycle.append(cycle)
    gc.set_threshold(700, 1, 1)
    threading.Thread(target=churn, daemon=True).start()
print(gc.isenabled())
"""


def test_garbage_collected_in_another_thread_does_not_end_the_driver():
    done = subprocess.run([sys.executable, "-c", CHURN], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
