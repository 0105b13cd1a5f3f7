"""The rules of `[permissions]`, as the user writes them: `tool` or `tool(argument)`."""

import re
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.protocol.policy import split_host
from tui.runtime.protocol.tool import EDITING_TOOLS
from tui.runtime.workspace import globs

MAX_RULE_CHARS = 2_000
# One rule covers every tool that does the same thing. Claude Code's names are accepted too.
_SAME_TOOL = {
    **dict.fromkeys(("run_command", "bash"), "run_command"),
    **dict.fromkeys(("read_file", "read"), "read_file"),
    **dict.fromkeys((*EDITING_TOOLS, "edit", "write"), "edit_file"),
    **dict.fromkeys(("web_fetch", "webfetch"), "web_fetch"),
    **dict.fromkeys(("web_search", "websearch"), "web_search"),
}
_READERS = ("list_dir", "find_files", "search", "grep", "glob")
_TAKE_AN_ARGUMENT = ("run_command", "read_file", "edit_file", "web_fetch", "delegate", "skill")
_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)


@dataclass(frozen=True)
class Pattern:
    tool: str  # in lower case; `*` stands for any text
    argument: str = ""  # empty for every call of the tool
    text: str = ""  # as it was written
    source: Path = Path()  # the file that holds it
    folders: tuple[Path, ...] = ()  # where a relative path in the argument starts


def parse(text: str) -> Pattern:
    """Raises ValueError, which says how to write the rule."""
    if len(text) > MAX_RULE_CHARS:
        raise ValueError(f"a rule has at most {MAX_RULE_CHARS:,} characters. Shorten it")
    if "\0" in text or not (found := _RULE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a rule. Write it like run_command(git push *)")
    tool, argument = found[1].lower(), (found[2] or "").strip()
    if found[2] is not None and not argument:
        raise ValueError(f"{text!r} has nothing in its parentheses. Fill them in, or remove them")
    tool = "read_file" if argument and tool in _READERS else _SAME_TOOL.get(tool, tool)
    if argument and tool not in _TAKE_AN_ARGUMENT:
        raise ValueError(
            f"{found[1]} takes nothing in parentheses. These do: {', '.join(_TAKE_AN_ARGUMENT)}"
        )
    if tool == "run_command":
        argument = " ".join(re.sub(r":\*$", " *", argument).split())
    elif tool == "web_fetch":
        argument = argument.lower().removeprefix("domain:").strip()
        if argument not in ("", "*"):
            split_host(argument.removeprefix("*."))
    elif tool in ("read_file", "edit_file") and argument:
        globs.translate(argument)
    return Pattern(tool, "" if argument == "*" else argument, text.strip())
