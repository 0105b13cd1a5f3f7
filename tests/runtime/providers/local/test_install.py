import shutil
from types import SimpleNamespace

import anyio
import pytest

from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.local import catalog
from tui.runtime.providers.local.catalog import SMALL
from tui.runtime.providers.local.hub import Refused
from tui.runtime.providers.local.install import install
from tui.runtime.util import network_log
from tui.runtime.util.errors import ConfigError

DATA = bytes(range(250)) * 8000


@pytest.fixture(autouse=True)
def published(mock_hub):
    mock_hub.repos[SMALL.repo] = {SMALL.file: DATA, "another.gguf": b"other"}


def quietly(label, fraction):
    pass


def kept():
    return sorted(path.name for path in catalog.folder().iterdir())


async def interrupt(model, when):
    with anyio.CancelScope() as scope:
        await install(model, lambda label, fraction: when(label, fraction) and scope.cancel())
    assert scope.cancelled_caught


async def interrupt_download(mock_hub):
    mock_hub.faults = ["stall"]
    await interrupt(SMALL, lambda label, fraction: fraction)


async def test_a_download_shows_progress_is_logged_and_leaves_one_file(mock_hub):
    heard = []
    await install(SMALL, lambda *progress: heard.append(progress))

    assert SMALL.path.read_bytes() == DATA
    assert kept() == [SMALL.file]
    assert heard[-1][0] == "Downloading Qwen3.5-4B: 2 MB of 2 MB"
    fractions = [fraction for _, fraction in heard if fraction is not None]
    assert len(fractions) > 1
    assert fractions == sorted(fractions)
    logged = {(entry.origin, entry.target) for entry in network_log.read()}
    assert logged == {("download", f"127.0.0.1:{mock_hub.server_port}")}


async def test_an_interrupted_download_resumes_where_it_stopped(mock_hub):
    await interrupt_download(mock_hub)
    assert catalog.installed() is None
    [partial] = catalog.folder().iterdir()
    have = partial.stat().st_size

    await install(SMALL, quietly)

    assert mock_hub.downloads[-1] == (SMALL.file, f"bytes={have}-")
    assert SMALL.path.read_bytes() == DATA


async def test_a_file_that_changed_on_the_hub_is_not_continued(mock_hub):
    await interrupt_download(mock_hub)
    mock_hub.repos[SMALL.repo][SMALL.file] = b"newer" + DATA

    await install(SMALL, quietly)

    assert mock_hub.downloads == [(SMALL.file, None)] * 2
    assert kept() == [SMALL.file]


@pytest.mark.parametrize(
    "faults",
    [["cut"] * 6 + [None], ["cut", "no-range"], ["cut", "corrupt", None], [503, 429, None]],
)
async def test_a_download_outlasts_passing_faults(mock_hub, faults):
    mock_hub.faults = list(faults)
    await install(SMALL, quietly)
    assert SMALL.path.read_bytes() == DATA
    assert len(mock_hub.downloads) == len(faults)


async def test_a_file_that_never_matches_its_checksum_is_not_installed(mock_hub):
    mock_hub.faults = ["corrupt"] * 10
    with pytest.raises(ProviderError, match="checksum"):
        await install(SMALL, quietly)
    assert catalog.installed() is None


@pytest.mark.parametrize(
    ("status", "final"), [(401, True), (404, True), (500, False), (200, False)]
)
async def test_only_a_refusal_counts_as_final(mock_hub, status, final):
    mock_hub.status = status
    with pytest.raises(ProviderError) as failure:
        await install(SMALL, quietly)
    assert isinstance(failure.value, Refused) == final


async def test_a_file_that_left_its_repository_is_refused(mock_hub):
    del mock_hub.repos[SMALL.repo][SMALL.file]
    with pytest.raises(Refused, match="no longer holds"):
        await install(SMALL, quietly)


async def test_too_little_disk_is_reported_before_anything_is_fetched(mock_hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=5_000_000))
    with pytest.raises(ProviderError, match=r"needs 202 MB in .* and 5 MB is free"):
        await install(SMALL, quietly)
    assert not mock_hub.downloads


async def test_a_folder_that_cannot_be_made_is_named(home):
    (home / ".local").write_text("a file")
    with pytest.raises(ProviderError, match=r"Can't save .*XDG_DATA_HOME"):
        await install(SMALL, quietly)


async def test_an_endpoint_that_is_no_url_is_named(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "mirror")
    with pytest.raises(ConfigError, match="HF_ENDPOINT"):
        await install(SMALL, quietly)


async def test_two_installs_at_once_download_once(mock_hub):
    mock_hub.faults = ["stall"]

    def release_when_waiting(label, fraction):
        if label.startswith("Waiting"):
            mock_hub.release.set()

    async with anyio.create_task_group() as both:
        both.start_soon(install, SMALL, release_when_waiting)
        both.start_soon(install, SMALL, release_when_waiting)

    assert len(mock_hub.downloads) == 1
    assert SMALL.path.read_bytes() == DATA


async def test_interrupted_quantising_keeps_the_weights_until_it_has_finished(mock_hub, weights):
    model = catalog.FALLBACK
    mock_hub.repos[model.repo] = weights
    await interrupt(model, lambda label, fraction: label.startswith("Quantising") and fraction)
    assert catalog.installed() is None

    await install(model, quietly)

    assert kept() == [model.file]
    assert sorted(file for file, _ in mock_hub.downloads) == sorted(weights.keys() - {"README.md"})


async def test_weights_that_cannot_be_quantised_install_nothing(mock_hub, weights):
    model = catalog.FALLBACK
    shard = weights["model-2.safetensors"].replace(b'"BF16"', b'"F16" ')
    mock_hub.repos[model.repo] = weights | {"model-2.safetensors": shard}
    with pytest.raises(ProviderError, match="only BF16"):
        await install(model, quietly)
    assert catalog.installed() is None
