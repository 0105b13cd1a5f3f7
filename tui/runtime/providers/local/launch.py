"""From a model's name to a running server: the user's consent, the download and the fallback."""

import os
from pathlib import Path

from anyio import to_thread

from tui.runtime.protocol.questions import NO, YES, Ask, Question
from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.local import catalog, hub, server
from tui.runtime.providers.local.catalog import Model, amount
from tui.runtime.providers.local.install import Progress, install
from tui.runtime.providers.local.server import LoadFailure, Server
from tui.runtime.util.errors import ConfigError


class ModelLauncher:
    def __init__(self, name: str, context: int | None, ask: Ask) -> None:
        self._file = None if name.lower() == "local" else name
        self._context = context
        self._ask = ask
        self._agreed: set[Model] = set()
        self.model = Path(name).stem  # "local", until it is known which

    async def launch(self, progress: Progress) -> Server:
        if self._file:
            path = await to_thread.run_sync(_existing, self._file)
            return await self._load(path, progress)
        fallback = catalog.FALLBACK
        model = await to_thread.run_sync(lambda: catalog.installed() or catalog.fitting()[0])
        if model == fallback:
            return await self._load_built_in(fallback, progress)
        try:
            return await self._load_built_in(model, progress)
        except hub.Refused as refusal:
            reason = str(refusal)
        except LoadFailure as failure:
            if self._context:
                raise  # the user's setting is the likelier cause, and the fallback would hide it
            reason = failure.reason
        progress(f"{reason} Using {fallback.name} instead", None)
        running = await self._load_built_in(fallback, progress, reason)
        if await to_thread.run_sync(model.path.exists):
            await to_thread.run_sync(model.failure_note.write_text, f"{reason}\n")
        return running

    async def _load_built_in(self, model: Model, progress: Progress, reason: str = "") -> Server:
        if not await to_thread.run_sync(model.path.is_file):
            if model not in self._agreed:
                await self._confirm(model, reason)
            await install(model, progress)
        running = await self._load(model.path, progress)
        self.model = model.name
        return running

    async def _load(self, path: Path, progress: Progress) -> Server:
        progress(f"Loading {path.stem}", None)
        return await server.start(path, self._context or catalog.context_size())

    async def _confirm(self, model: Model, reason: str) -> None:
        answer = await self._ask(_question(model, reason))
        if answer is None:
            raise ConfigError(
                f"{reason} The built-in model, {model.name} ({_download(model)}), is not on this "
                "machine yet. Run `koda --model local` in a terminal and agree to the download, or "
                "name a file of your own with --model FILE.gguf.".lstrip()
            )
        if answer.key != YES.key:
            raise ProviderError(f"{model.name} was not downloaded. Choose another with /model.")
        self._agreed |= {model, catalog.FALLBACK}


def _existing(name: str) -> Path:
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's raises on ~nobody)
    if not path.is_file():
        raise ConfigError(
            f"There is no model file at {path}. Check the path, or use --model local."
        )
    return path


def _download(model: Model) -> str:
    if model.weights_size:
        return f"{amount(model.weights_size)}, quantised here to {amount(model.size)}"
    return amount(model.size)


def _question(model: Model, reason: str) -> Question:
    fallback = catalog.FALLBACK
    facts = {
        "Model": f"{model.name} ({model.licence})",
        "Size": _download(model),
        "From": f"{hub.host()}/{model.repo}",
        "Folder": catalog.folder(),
    }
    note = reason or (
        f"If it can't be had or loaded, koda gets {fallback.name} ({fallback.licence}) instead: "
        f"{_download(fallback)}."
    )
    return Question(
        f"Download {model.name}, to run on this machine?",
        (YES, NO),
        preview="\n".join(f"{name:<8}{value}" for name, value in facts.items()),
        note=note,
    )
