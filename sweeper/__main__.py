"""The command's process: its signals, its last words and its exit status."""

import gc
import sys
import traceback
from contextlib import suppress

from sweeper.cli.commands import app
from sweeper.contract.errors import InputError, RunError
from sweeper.host import signals

AGAIN = "The same command goes on from the checkpoints."


def main() -> None:
    # Importing torch, Ray and MLflow makes millions of lasting objects. Searching them for garbage as they are
    # made, and tearing them down at exit, would add seconds.
    gc.set_threshold(200_000)
    signals.install_handlers()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    status, message = _run()
    if signals.stop_requested() and status:  # whatever error it has turned into on its way here
        status, message = signals.INTERRUPTED, f"Interrupted. {AGAIN}" if "run" in sys.argv else ""
    with suppress(OSError, KeyboardInterrupt):
        if message:
            from sweeper.terminal.progress import say

            say(message)
    try:
        sys.stdout.flush()
    except OSError:  # a full disk, or a pipe that has closed
        status = status or 1
    signals.exit_now(status)


def _run() -> tuple[int, str]:
    try:
        app(prog_name="sweeper")
    except SystemExit as leaving:
        return int(leaving.code or 0), ""
    except InputError as error:
        return 2, str(error)
    except (RunError, OSError) as error:
        return 1, f"{error}\nNothing is lost. Once that is mended, run the same command again."
    except BaseException:
        return 1, traceback.format_exc()
    return 0, ""


if __name__ == "__main__":
    main()
