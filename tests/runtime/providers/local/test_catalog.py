import platform
import subprocess
import sys

import pytest

from tui.runtime.providers.local import catalog
from tui.runtime.providers.local.catalog import describe, memory
from tui.runtime.util import dirs


@pytest.mark.parametrize(
    ("gib", "machine", "model", "context"),
    [
        (3.8, "x86_64", "Qwen3.5-4B", 8192),
        (7.6, "x86_64", "Qwen3.5-4B", 16_384),
        (15.3, "x86_64", "Qwen3.5-9B", 32_768),
        (31, "x86_64", "Qwen3.6-35B-A3B", 32_768),
        (32, "arm64", "Qwen3.8-27B", 32_768),
    ],
)
def test_memory_chooses_the_model_and_its_context(monkeypatch, gib, machine, model, context):
    monkeypatch.setattr(catalog, "memory", lambda: gib * catalog.GIB)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert (catalog.fitting()[0].name, catalog.context_size()) == (model, context)


def test_a_container_counts_only_its_own_memory(monkeypatch, home):
    monkeypatch.setattr(catalog, "CGROUP_LIMIT", limit := home / "memory.max")
    limit.write_text("1000\n")
    assert memory() == 1000
    limit.write_text("max\n")
    assert memory() > 1000


def test_the_description_says_what_is_on_disk():
    assert describe() == "Qwen3.5-4B, 2.7 GB to download"
    dirs.private(catalog.folder())
    catalog.SMALL.path.touch()
    assert describe() == "Qwen3.5-4B, 2.7 GB, on disk"


def test_asking_about_the_model_imports_nothing_heavy():
    code = "import sys, tui.runtime.providers.local.catalog as m; m.describe(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "httpx2", "numpy", "xllamacpp", "anyio"} & set(loaded)
