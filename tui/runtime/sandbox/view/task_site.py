"""A task's commands get this as `sitecustomize` where the copy is not at the original's path.

An environment outside the project, such as Poetry's or conda's, is shared with the user, and its
editable install leads to the user's files. This has Python import the task's instead. It runs in
the project's Python, so it uses nothing recent and nothing of koda's.
"""

import os
import sys
from importlib import machinery, util

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _moved(path: str) -> str:
    original, real = os.environ["KODA_TASK_ORIGINAL"], os.path.realpath(path)
    if path and (real + "/").startswith(original + "/"):
        return os.environ["KODA_TASK_COPY"] + real[len(original) :]
    return path


class _Finder:
    """Wraps the import hook by which setuptools, Hatch or PDM finds an editable package."""

    def __init__(self, finder: "Any") -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        spec = self._finder.find_spec(name, path, target)
        if spec and spec.has_location and _moved(spec.origin) != spec.origin:
            return util.spec_from_file_location(name, _moved(spec.origin))
        return spec


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [_moved(path) for path in sys.path if path != here]
    for index, finder in enumerate(sys.meta_path):
        if "editable" in finder.__module__ and hasattr(finder, "find_spec"):
            sys.meta_path[index] = _Finder(finder)
    own = machinery.PathFinder.find_spec("sitecustomize")  # This file has hidden it.
    if own and own.loader:
        sys.modules["sitecustomize"] = module = util.module_from_spec(own)
        own.loader.exec_module(module)


if __name__ == "sitecustomize" and "KODA_TASK_COPY" in os.environ:
    _start()
