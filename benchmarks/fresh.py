"""Runs a measurement in a process of its own, so that the peak memory is its own too."""

import resource
import sys
from collections.abc import Callable
from multiprocessing import get_context
from typing import Any


def _with_peak(work: Callable[..., str], *arguments: Any) -> tuple[str, float]:
    said = work(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return said, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def in_fresh_process(work: Callable[..., str], *arguments: Any) -> tuple[str, float]:
    """What `work` returns, and the peak in MiB."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(_with_peak, (work, *arguments))
