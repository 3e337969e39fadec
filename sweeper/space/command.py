"""A script's command line, with a config in it. No shell ever sees it."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from sweeper.contract.dotted import flatten
from sweeper.contract.errors import suggest

ARGUMENTS = (
    *("args", "args_no_hyphens", "args_no_equals", "args_no_boolean_flags"),
    *("args_json", "args_json_file", "no_args"),
)
VARIABLE = re.compile(r"\$\{envvar:([A-Z0-9_]+)\}")
MACRO = re.compile(r"\$\{(\w+)\}")
OPERATORS = ("|", "||", "&", "&&", ";", ">", ">>", "<", "2>", "2>&1")


def parse_command(command: Any) -> Any:
    """A command as a list, from a list or from one line."""
    if isinstance(command, str):
        command = shlex.split(command)
        if operator := next((word for word in command if word in OPERATORS), None):
            raise ValueError(f"needs a shell for {operator}, and gets none. Put it in a script.")
    if not isinstance(command, list | tuple):
        return command
    if not command or any(isinstance(word, list | dict) for word in command):
        raise ValueError("should be a program and its arguments, such as [python, train.py].")
    for word in map(str, command):
        if (macro := MACRO.fullmatch(word)) and macro[1] not in ARGUMENTS:
            raise ValueError(f"is refused: there is no macro {word}. {suggest(macro[1], ARGUMENTS)}")
    return [str(word) for word in command]


def with_variables(command: Sequence[str]) -> list[str]:
    """Substitute each `${envvar:NAME}`. As in W&B, a variable that is not set stands for its own name."""
    return [VARIABLE.sub(lambda match: os.environ.get(match[1], match[1]), word) for word in command]


def fill(command: Sequence[str], config: Mapping[str, Any], json_file: str) -> list[str]:
    """The command with its macros replaced by the config.

    If it has no macro, the fields are appended, each as `--dotted.name=value`.
    """
    if not any(map(MACRO.fullmatch, command)):
        return [*command, *(f"--{name}={value}" for name, value in flatten(config))]
    pairs = config.items()
    macros = {
        "${args}": [f"--{name}={value}" for name, value in pairs],
        "${args_no_hyphens}": [f"{name}={value}" for name, value in pairs],
        "${args_no_equals}": [word for name, value in pairs for word in (f"--{name}", str(value))],
        "${args_no_boolean_flags}": [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in pairs
            if value is not False
        ],
        "${args_json}": [json.dumps(config)],
        "${args_json_file}": [json_file],
        "${no_args}": [],
    }
    return [part for word in command for part in macros.get(word, [word])]
