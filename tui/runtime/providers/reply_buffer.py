"""A reply while it streams in."""

from typing import Literal

from tui.runtime.protocol.messages import Json, Usage
from tui.runtime.providers.base import Listener, ProviderError
from tui.runtime.util.text import one_line

MAX_REPLY_CHARS = 16 * 2**20
MAX_CALLS = 512
PROGRESS_EVERY_CHARS = 256

Stop = Literal["end", "length", "refusal"]


class DraftCall:
    def __init__(self, call_id: str, name: str) -> None:
        self.id, self.name = call_id, name
        self.fragments: list[str] = []
        self._size = 0

    def grow(self, fragment: str, listener: Listener) -> None:
        """Adds a fragment and reports progress, or a long call would look like a stall."""
        self.fragments.append(fragment)
        before, self._size = self._size, self._size + len(fragment)
        if not before or before // PROGRESS_EVERY_CHARS < self._size // PROGRESS_EVERY_CHARS:
            size = f" ({self._size / 1000:.1f} kB)" if before else ""
            listener.progress(f"Writing {one_line(self.name, 64) or 'a call'}{size}", None)


class ReplyBuffer:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[DraftCall] = []
        self.replay: list[Json] = []
        self.usage: Usage | None = None
        self.cache_writes = 0  # prompt tokens that cost extra, for being put in the cache
        self.stop: Stop | None = None  # None until the server says that the reply is whole
        self.size = 0

    def add_text(self, delta: str | None) -> None:
        if delta:
            self.texts.append(self.counted(delta))
            self.listener.text(delta)

    def add_reasoning(self, delta: str | None) -> None:
        if delta:
            self.thoughts.append(self.counted(delta))
            self.listener.reasoning(delta)

    def open_call(self, call_id: str | None = "", name: str | None = "") -> DraftCall:
        if len(self.calls) == MAX_CALLS:
            raise ProviderError(f"The model made over {MAX_CALLS} calls in one reply. Ask again.")
        self.calls.append(DraftCall(str(call_id or ""), str(name or "")))
        return self.calls[-1]

    def add_arguments(self, call: DraftCall, fragment: str | None) -> None:
        if fragment:
            call.grow(self.counted(fragment), self.listener)

    def counted(self, text: object) -> str:
        """Checks a piece's type, and counts it against the limit on a reply's size."""
        if not isinstance(text, str):
            raise TypeError(f"{type(text).__name__} in place of text")
        self.size += len(text)
        if self.size > MAX_REPLY_CHARS:
            raise ProviderError(
                f"The model's reply passed {MAX_REPLY_CHARS:,} characters. "
                "Set max_output_tokens in koda.toml to stop it sooner."
            )
        return text


def joined(pieces: list[str]) -> str:
    """Mends a surrogate pair that two deltas split, and replaces a lone half."""
    return "".join(pieces).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
