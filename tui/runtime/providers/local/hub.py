"""Downloads from a Hugging Face hub, resumed where they stopped and checked against its hashes."""

import glob
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, TypeVar

import anyio
import httpx2
from anyio import to_thread
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tui.runtime.providers.base import ProviderError
from tui.runtime.util import http
from tui.runtime.util.errors import ConfigError, explain

BLOCK_BYTES = 4 * 2**20
STALL_S = 60
RETRY_WAITS_S = (1.0, 3.0, 10.0)
REFUSALS = (401, 403, 404, 410, 451)

T = TypeVar("T")
Digest = Annotated[str, Field(pattern=r"^[0-9a-f*]{40,64}$")]  # a gated file's is all stars


class Refused(ProviderError):
    """The hub will not serve this, however often it is asked."""


class _Fault(Exception):
    """Another try may do better."""


class _Large(BaseModel):
    oid: Digest


class File(BaseModel):
    path: str
    size: int = 0
    oid: Digest
    lfs: _Large | None = None

    @property
    def digest(self) -> str:
        return self.lfs.oid if self.lfs else self.oid

    def hasher(self) -> "hashlib._Hash":
        """The hub lists a large file's SHA-256, and a small one's git object name."""
        return hashlib.sha256() if self.lfs else hashlib.sha1(b"blob %d\0" % self.size)

    def partial(self, folder: Path) -> Path:
        """Named by content, so that a file since replaced on the hub is never continued."""
        return folder / f"{self.path}.{self.digest[:12]}.part"

    def bytes_in(self, folder: Path) -> int:
        paths = (folder / self.path, self.partial(folder))
        return next((path.stat().st_size for path in paths if path.exists()), 0)


def endpoint() -> str:
    url = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or "https://huggingface.co"
    if not url.startswith(("http://", "https://")):
        raise ConfigError("HF_ENDPOINT is not a URL. Write it as https://host, or unset it.")
    return url


def host() -> str:
    return httpx2.URL(endpoint()).host


class Repository:
    def __init__(self, client: httpx2.AsyncClient, name: str) -> None:
        self._client = client
        self._name = name

    async def files(self) -> list[File]:
        async def attempt() -> list[File]:
            response = await self._client.get(f"/api/models/{self._name}/tree/main")
            self._check(response)
            try:
                listed = TypeAdapter(list[File]).validate_json(response.content)
            except ValidationError:
                raise _Fault("its answer is not a list of files") from None
            return [file for file in listed if "/" not in file.path]

        return await _persist(attempt, lambda: 0)

    async def fetch(self, file: File, folder: Path, progress: Callable[[str, int], None]) -> None:
        """The file takes its own name only when it is whole and checked."""
        target, partial = folder / file.path, file.partial(folder)
        if await to_thread.run_sync(target.exists):
            return
        await to_thread.run_sync(_drop_other_versions, file, folder)
        furthest = 0

        def advance(done: int) -> None:
            nonlocal furthest
            furthest = max(furthest, done)
            progress("Downloading", done)

        async def attempt() -> None:
            async with await anyio.open_file(partial, "a+b") as out:
                hasher = file.hasher()
                await out.seek(0)
                while block := await out.read(BLOCK_BYTES):
                    await to_thread.run_sync(hasher.update, block)
                    progress("Checking", await out.tell())
                if await out.tell() < file.size:
                    hasher = await self._append(file, out, hasher, advance)
                if hasher.hexdigest() != file.digest:
                    await out.truncate(0)
                    raise _Fault(f"{file.path} does not match its checksum")
                await out.flush()
                await to_thread.run_sync(os.fsync, out.wrapped.fileno())

        await _persist(attempt, lambda: furthest)
        await to_thread.run_sync(partial.replace, target)

    async def _append(
        self,
        file: File,
        out: anyio.AsyncFile[bytes],
        hasher: "hashlib._Hash",
        advance: Callable[[int], None],
    ) -> "hashlib._Hash":
        done = await out.tell()
        headers = {"accept-encoding": "identity"} | ({"range": f"bytes={done}-"} if done else {})
        url = f"/{self._name}/resolve/main/{file.path}"

        def keep(block: bytes) -> None:
            out.wrapped.write(block)
            hasher.update(block)

        async with self._client.stream("GET", url, headers=headers) as response:
            self._check(response)
            if response.status_code != httpx2.codes.PARTIAL_CONTENT:
                done, hasher = await out.truncate(0), file.hasher()
            async for block in response.aiter_bytes():
                await to_thread.run_sync(keep, block)
                done += len(block)
                if done > file.size:
                    return hasher
                advance(done)
        if done < file.size:
            raise _Fault("the connection closed early")
        return hasher

    def _check(self, response: httpx2.Response) -> None:
        if response.status_code in REFUSALS:
            raise Refused(f"{host()} does not serve {self._name} (HTTP {response.status_code}).")
        if not response.is_success:
            raise _Fault(f"HTTP {response.status_code}")


@asynccontextmanager
async def repository(name: str) -> AsyncIterator[Repository]:
    def connect() -> httpx2.AsyncClient:
        return http.client("download", base_url=endpoint(), follow_redirects=True, timeout=STALL_S)

    async with await to_thread.run_sync(connect) as client:
        yield Repository(client, name)


def _drop_other_versions(file: File, folder: Path) -> None:
    for path in folder.glob(f"{glob.escape(file.path)}.*.part"):
        if path != file.partial(folder):
            path.unlink()


async def _persist(attempt: Callable[[], Awaitable[T]], reached: Callable[[], int]) -> T:
    """Give up only after several tries in a row that got no further."""
    failures = 0
    while True:
        before = reached()
        try:
            return await attempt()
        except (_Fault, httpx2.RequestError) as error:
            failures = 0 if reached() > before else failures
            if failures == len(RETRY_WAITS_S):
                raise ProviderError(
                    f"The download from {host()} failed: {str(error) or explain(error)}. "
                    "Check the connection and try again; it resumes where it stopped."
                ) from error
        await anyio.sleep(RETRY_WAITS_S[failures])
        failures += 1
