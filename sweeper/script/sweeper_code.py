"""Importing a user's modules from the text that was hashed, and not from today's disk.

The driver, a job's process and a script all use this, so it needs no library. A module keeps its own path as its
`__file__`. A copy of the code in another folder would lose that, and with it the files that a program reads and
writes beside itself.
"""

import linecache
import os
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType


def compile_text(text: str, path: str) -> CodeType:
    """Compile a file's text. Tracebacks and `inspect` then quote that text too."""
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    return compile(text, path, "exec", dont_inherit=True)


class TextLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return compile_text(self._text, self.path)


class TextFinder:
    """Goes first on `sys.meta_path`."""

    def __init__(self, texts: Mapping[str, str], modules: Mapping[str, str] | None = None) -> None:
        """`texts` are by path, and serve wherever Python finds that file. `modules` has paths that need not exist."""
        self.texts = texts
        self._modules = modules or {}
        self._last_names = {
            path.parent.name if path.stem == "__init__" else path.stem for path in map(Path, texts)
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if file := self._modules.get(name):
            return self._spec(name, file, self.texts[file])
        if self._modules or name.rpartition(".")[2] not in self._last_names:
            return None
        on_disk = PathFinder.find_spec(name, path)
        if on_disk and on_disk.origin and (real_path := os.path.realpath(on_disk.origin)) in self.texts:
            return self._spec(name, on_disk.origin, self.texts[real_path])
        return None

    def _spec(self, name: str, file: str, text: str) -> ModuleSpec | None:
        return spec_from_file_location(name, file, loader=TextLoader(name, file, text))
