"""Puts a model on disk. Any step may be interrupted, and the next try carries on from there."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from anyio import to_thread

from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.local import catalog, hub
from tui.runtime.providers.local.catalog import Model, amount
from tui.runtime.providers.local.child import Child
from tui.runtime.util import dirs
from tui.runtime.util.atomic import locked_when_free
from tui.runtime.util.errors import explain

SPARE_BYTES = 200_000_000
BESIDE_WEIGHTS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

Progress = Callable[[str, float | None], None]


async def install(model: Model, progress: Progress) -> None:
    """Raises hub.Refused if the hub withholds the model."""
    try:
        await to_thread.run_sync(dirs.private, dirs.data_dir())
        waiting = partial(progress, "Waiting for another koda's download", None)
        async with locked_when_free(catalog.folder(), waiting) as lock:
            if await to_thread.run_sync(model.path.is_file):
                return
            progress(f"Looking up {model.name}", None)
            if not model.weights_size:
                await _download(model, catalog.folder(), progress)
                return
            weights = model.path.with_suffix(".weights")
            await to_thread.run_sync(dirs.private, weights)
            await _download(model, weights, progress)
            await _quantise(model, weights, lock, progress)
            await to_thread.run_sync(shutil.rmtree, weights)
    except OSError as error:
        raise ProviderError(
            f"Can't save {model.name} in {catalog.folder()}: {explain(error)}. "
            "Fix that, or set XDG_DATA_HOME to another place."
        ) from error


def _is_wanted(model: Model, name: str) -> bool:
    if model.weights_size:
        return name in BESIDE_WEIGHTS or name.endswith(".safetensors")
    return name == model.file


async def _download(model: Model, folder: Path, progress: Progress) -> None:
    async with hub.repository(model.repo) as repository:
        files = [file for file in await repository.files() if _is_wanted(model, file.path)]
        if not files:
            raise hub.Refused(f"{model.repo} on {hub.host()} no longer holds {model.name}.")
        await to_thread.run_sync(_check_room, model, files, folder)
        earlier, total, shown = 0, sum(file.size for file in files), ""

        def report(doing: str, done: int) -> None:
            nonlocal shown
            label = f"{doing} {model.name}: {amount(earlier + done)} of {amount(total)}"
            if label != shown:
                shown = label
                progress(label, (earlier + done) / total)

        for file in files:
            await repository.fetch(file, folder, report)
            earlier += file.size


def _check_room(model: Model, files: list[hub.File], folder: Path) -> None:
    needed = SPARE_BYTES + sum(file.size - file.bytes_in(folder) for file in files)
    if model.weights_size:
        _draft(folder).unlink(missing_ok=True)
        needed += model.size
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ProviderError(
            f"{model.name} needs {amount(needed)} in {catalog.folder()}, and {amount(free)} is "
            "free. Make room, or set XDG_DATA_HOME to a larger disk."
        )


def _draft(weights: Path) -> Path:
    return weights / "quantised.part"


async def _quantise(model: Model, weights: Path, lock: int, progress: Progress) -> None:
    label = f"Quantising {model.name}"
    progress(label, 0)
    # It shares the lock, because it outlives a killed koda by a moment.
    arguments = str(weights), str(_draft(weights)), model.quant
    child = await Child.start("convert.py", *arguments, pass_fds=[lock])
    try:
        while (line := await child.hear()) is not None:
            progress(label, float(line))
        if child.status != 0:
            raise ProviderError(
                f"Quantising {model.name} failed: {child.last_words()}. "
                f"Try again, or delete {weights} to download its weights afresh."
            )
    finally:
        await child.end()
    await to_thread.run_sync(_draft(weights).replace, model.path)
