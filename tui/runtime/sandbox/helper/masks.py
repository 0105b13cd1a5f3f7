"""Decides what a command gets when it opens a masked file."""

import os
from collections.abc import Callable
from functools import partial

from tui.runtime.sandbox.helper.held import HeldCall, refusal, signed
from tui.runtime.sandbox.helper.mounts import Tree
from tui.runtime.sandbox.helper.seccomp import WRITING
from tui.runtime.sandbox.helper.wire import Spec, reads_as_empty


class Masks:
    def __init__(self, spec: Spec, ask: Callable[..., bool]) -> None:
        self.blanked: set[str] = set()  # the files that were opened and read as empty
        self._spec = spec
        self._ask = ask

    def require_consent(self, path: str) -> None:
        """It may wait for the user, so call it from `HeldCall.later`."""
        if not self._ask("secret", path):
            raise refusal()

    def open_in(self, tree: Tree, call: HeldCall) -> None:
        """For the namespace tier. The mount keeps the secret, so the kernel may make the call."""
        folder, name, flags = call.as_at()[:3]
        path = tree.masked(os.stat(call.locate(call.text(name), folder)))
        if not path or signed(flags) & WRITING or reads_as_empty(self._spec, path):
            return
        # git has to open a tracked file. Its filter then takes the content from the index.
        if call.field("status", "Name") != "git":
            call.later(partial(self._unmask, tree, call, path))

    def _unmask(self, tree: Tree, call: HeldCall, path: str) -> None:
        call.proceeds = False
        self.require_consent(path)
        tree.unmask(path)
        call.proceeds = True
