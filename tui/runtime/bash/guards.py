"""Checks on the values that a command is given, which have to be made at each call."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Origins = Mapping[str, set[str]]  # a shell variable, and the arguments that may be in it

MAX_ARGUMENT_BYTES = 120_000  # Linux refuses to start a program with one argument over 128 KiB
POSITIONAL = "@"  # stands for $1, $2 and the rest
SEARCHERS = ("grep", "egrep", "fgrep", "rg")
_EXPANSION = re.compile(r"\$\{?!?([A-Za-z_]\w*|[\d@*])\}?")
_TAKE_PROSE = ("echo", "git", "gh")  # none takes "- item" for options, as a script's getopts would


def check_passable(text: str, what: str) -> None:
    """Raises ValueError if no program could be given this text as an argument."""
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{what} holds a NUL or a lone surrogate, which no program can be given")
    if len(text.encode()) > MAX_ARGUMENT_BYTES:
        raise ValueError(
            f"{what} is over {MAX_ARGUMENT_BYTES:,} bytes. Put the text in a file and name that"
        )


def expanded_in(text: str, origins: Origins) -> set[str]:
    """The arguments whose values may be in the variables that this text expands."""
    variables = (POSITIONAL if n in "0123456789@*" else n for n in _EXPANSION.findall(text))
    return {name for variable in variables for name in origins.get(variable, ())}


@dataclass(frozen=True)
class Guard:
    program: str
    before: Sequence[str]  # the words in front of it, from the program on
    word: str
    origins: Origins
    is_line_number: bool

    def check(self, values: Mapping[str, str]) -> None:
        """Raises ValueError."""
        names = sorted(expanded_in(self.word, self.origins))
        for name in names:
            if self.is_line_number and not re.fullmatch(r"[0-9]+", values[name]):
                raise ValueError(f"{name} must be a line number")
        if self._may_be_option() and self._looks_like_option(values):
            raise ValueError(
                f"{' or '.join(names)} would be read by {self.program} as an option. Give a value "
                "that doesn't start with - (./-name for a file); the user can allow such values "
                "by putting -- before the placeholder"
            )
        for name in names if self.program in ("make", "gmake") else ():
            if not re.fullmatch(r"[\w./:@+,-]*", values[name]):
                raise ValueError(f"make could run {name} as code. Use letters, digits and ./:@+,-_")

    def _may_be_option(self) -> bool:
        if re.match(r"-[^$]", self.word):
            return False  # the template has named the option, and the value is only its argument
        if self.program in SEARCHERS and self.before[-1] in ("-e", "--regexp"):
            return False
        is_ended = not {"--", "--end-of-options"}.isdisjoint(self.before)
        return self.program == "find" or not (is_ended or self.program == "printf")

    def _looks_like_option(self, values: Mapping[str, str]) -> bool:
        def worst(expansion: re.Match[str]) -> str:
            held = [values[name] for name in expanded_in(expansion[0], self.origins)]
            return max(held, key=lambda v: (v[:1] == "-", v[:2] != "- "), default=expansion[0])

        option = "--" if self.word[0] == "-" else "-(?! )" if self.program in _TAKE_PROSE else "-"
        return bool(re.match(option, _EXPANSION.sub(worst, self.word)))
