"""What can be handed to a program as one argument."""

import re

MAX_ARGUMENT_BYTES = 120_000  # Linux refuses to start a program with one argument over 128 KiB


def check_passable(text: str, what: str) -> None:
    """Raises ValueError if no program could be given this text as an argument."""
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{what} holds a NUL or a lone surrogate, which no program can be given")
    if len(text.encode()) > MAX_ARGUMENT_BYTES:
        raise ValueError(
            f"{what} is over {MAX_ARGUMENT_BYTES:,} bytes. Put the text in a file and name that"
        )
