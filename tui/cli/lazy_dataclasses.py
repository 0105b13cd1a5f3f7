"""Has a dataclass's methods compiled when they are first called, and not when it is defined.

Python 3.11 and 3.12 compile up to six methods for each dataclass, one at a time. koda and its
libraries define some 250 at the start, and call few of those methods, so that was a sixth of the
time to the first reply. Later Pythons compile a class's methods together, and are left as they are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def install() -> None:
    if not (create := vars(dataclasses).get("_create_fn")):
        return

    def create_later(name: str, *source: Any, **namespaces: Any) -> Method:
        compiled: Method | None = None

        def method(*arguments: Any) -> Any:
            nonlocal compiled
            compiled = compiled or create(name, *source, **namespaces)
            return compiled(*arguments)

        method.__name__ = name
        # Libraries read the signature of __init__, so that one has to be real from the start.
        return create(name, *source, **namespaces) if name == "__init__" else method

    vars(dataclasses)["_create_fn"] = create_later
