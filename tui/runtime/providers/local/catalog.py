"""Which model a machine gets, and where it is kept."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.util import dirs

GIB = 2**30
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Model:
    name: str
    repo: str
    file: str
    size: int  # roughly; the hub gives the exact size
    licence: str = "Apache-2.0"
    weights_size: int = 0  # set if `repo` holds only the weights, from which koda makes `file`
    quant: str = "Q4_0"  # what it quantises those to

    @property
    def path(self) -> Path:
        return folder() / self.file

    @property
    def failure_note(self) -> Path:
        """Exists once the runtime has failed to load this model and the fallback has taken over."""
        return folder() / f"{self.file}.failed"


def _unsloth(name: str, quant: str, gigabytes: float) -> Model:
    return Model(name, f"unsloth/{name}-GGUF", f"{name}-{quant}.gguf", int(gigabytes * 1e9))


SMALL = _unsloth("Qwen3.5-4B", "Q4_K_M", 2.74)
MEDIUM = _unsloth("Qwen3.5-9B", "Q4_K_M", 5.68)
LARGE_DENSE = _unsloth("Qwen3.8-27B", "UD-Q4_K_M", 16.5)
LARGE_SPARSE = _unsloth("Qwen3.6-35B-A3B", "UD-Q4_K_M", 22.1)
FALLBACK = Model(
    "SmolLM3-3B",
    "HuggingFaceTB/SmolLM3-3B",
    "SmolLM3-3B-Q4_0.gguf",
    size=1_870_000_000,
    weights_size=6_170_000_000,
)


def folder() -> Path:
    return dirs.data_dir() / "models"


def memory() -> int:
    """In bytes: the machine's, or the container's if that is less."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(CGROUP_LIMIT.read_text()))
    return total


def fitting() -> list[Model]:
    """Best first. The steps sit under 16 and 32 GiB, since firmware and graphics take a share."""
    # The runtime's wheel uses no GPU but Apple's. On a CPU, only a sparse large model is quick.
    has_gpu = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    steps = ((29, LARGE_DENSE if has_gpu else LARGE_SPARSE), (14, MEDIUM), (0, SMALL))
    return [model for least, model in steps if memory() >= least * GIB]


def context_size() -> int:
    return next(
        size for least, size in ((14, 32_768), (7, 16_384), (0, 8192)) if memory() >= least * GIB
    )


def installed() -> Model | None:
    for model in (*fitting(), FALLBACK):
        if model.path.is_file() and not model.failure_note.exists():
            return model
    return None


def amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def describe() -> str:
    if model := installed():
        return f"{model.name}, {amount(model.size)}, on disk"
    model = fitting()[0]
    return f"{model.name}, {amount(model.size)} to download"
