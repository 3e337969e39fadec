"""Starting a node of a cluster. Ray by itself counts whole GPUs, and would miss MIG instances."""

import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from sweeper.cluster.session import ACCELERATOR
from sweeper.contract.errors import InputError
from sweeper.planning import gpus


def command(arguments: Sequence[str], accelerator: str | None) -> tuple[list[str], dict[str, str]]:
    """`ray start` with these arguments, and what to add to its environment."""
    present, unusable = gpus.usable()
    chosen = [gpu for gpu in present if gpu.is_a(accelerator or gpu.name)]
    names = sorted({gpu.name for gpu in present})
    if accelerator and not chosen:
        has = f"This machine has no {accelerator}. It has {', '.join(names) or 'no GPU'}."
        raise InputError(" ".join([has, *unusable]))
    if len({gpu.name for gpu in chosen}) > 1:
        raise InputError(
            f"Ray takes a node's GPUs to be alike, and this machine has {', '.join(names)}."
            " Start a node for each, with --accelerator."
        )
    if not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")):
        raise InputError(
            "Whoever reaches a node can run code on it. Set RAY_AUTH_TOKEN, the same on every node."
        )
    environment = {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    for sentence in unusable:
        print(f"warning: {sentence}", file=sys.stderr, flush=True)
    options = ["--num-gpus=0"] if unusable else []  # or Ray would count them itself
    if chosen:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.id for gpu in chosen)
        options = [f"--num-gpus={len(chosen)}"]
        if profile := chosen[0].profile:
            options.append(f"--resources={json.dumps({ACCELERATOR + profile: 1})}")
    return [sys.executable, "-m", "ray.scripts.scripts", "start", *options, *arguments], environment


def start(arguments: Sequence[str], accelerator: str | None) -> NoReturn:
    program, environment = command(arguments, accelerator)
    os.execve(program[0], program, os.environ | environment)
