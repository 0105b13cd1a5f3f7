"""The user's clipboard, notifications and editor."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.widgets.composer.draft import MAX_CHARS

CLIPBOARD_TIMEOUT_S = 3


def _clipboard_commands() -> Iterator[list[str]]:
    if os.environ.get("TMUX"):
        # By default tmux drops a program's OSC 52, but sends its own.
        yield ["tmux", "load-buffer", "-w", "-"]
    if os.environ.get("SSH_CONNECTION"):
        return  # this machine's clipboard is not the user's
    if os.environ.get("WAYLAND_DISPLAY"):
        yield ["wl-copy"]
    if os.environ.get("DISPLAY"):
        yield from (["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"])
    yield ["pbcopy"]


def copy_with_tools(text: str) -> None:
    """Blocking. For terminals that ignore OSC 52, which is sent as well."""
    quiet = subprocess.DEVNULL
    for argv in _clipboard_commands():
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                argv, input=text.encode(), stdout=quiet, stderr=quiet, timeout=CLIPBOARD_TIMEOUT_S
            )


def notification(message: str) -> str:
    """The escape sequence that asks this terminal for a desktop notification."""
    text = one_line(message, 100).replace(";", ",")
    if os.environ.get("KITTY_WINDOW_ID"):
        sequence = f"\x1b]99;;koda: {text}\x1b\\"
    elif os.environ.get("VTE_VERSION") or os.environ.get("TERM", "").startswith(("foot", "rxvt")):
        sequence = f"\x1b]777;notify;koda;{text}\x1b\\"
    else:
        sequence = f"\x1b]9;koda: {text}\x1b\\"
    if os.environ.get("TMUX"):
        # tmux passes it on only with allow-passthrough, so ring as well.
        return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\\a"
    return sequence


def edit(text: str) -> str:
    """Blocking; the editor has the terminal meanwhile."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not (editor := editor or shutil.which("nano") or shutil.which("vi")):
        raise KodaError("No editor was found. Set $VISUAL or $EDITOR.")
    with tempfile.TemporaryDirectory(prefix="koda-") as folder:
        path = Path(folder, "prompt.md")
        path.write_text(text, encoding="utf-8", errors="replace")
        # Through the shell, as git does it: the variable may hold arguments.
        if status := subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True):
            raise KodaError(f"{editor} ended with status {status}, so the draft is as it was.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            edited = file.read(MAX_CHARS + 2)  # editors end the last line
    if len(edited.removesuffix("\n")) > MAX_CHARS:
        raise KodaError(
            f"That is over {MAX_CHARS:,} characters, so the draft is as it was. "
            "Save it as a file and name it with @."
        )
    return edited.rstrip("\n")
