"""Reasoning and calls that an open model writes into its text, where no server has parsed them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from tui.runtime.agent.call_repair import tool_meant
from tui.runtime.permissions.offer import Offer
from tui.runtime.protocol.messages import AssistantMessage, ToolCall
from tui.runtime.providers.base import Listener

MAX_OPENERS = 500  # Telling whether one is quoted means reading all the text before it.
_THINK_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
# How a run of calls begins, in the chat templates of the open model families.
_OPENERS = (
    *("<tool_call>", "<function=", "<function_calls>", "<invoke name=", "<minimax:tool_call>"),
    *("<|tool_call", "<|python_tag|>", "<|start|>assistant", "<|channel|>commentary"),
    *("<tool_calls>", "[TOOL_CALLS]", "<｜tool▁call", "<｜DSML｜"),
)
_OPENER = re.compile("|".join(map(re.escape, _OPENERS)))
_NAME = r"(?P<name>[\w.:-]{1,200})"
# Each is followed by the arguments, as a JSON object or as parameter tags.
_HEADS = [
    re.compile(head)
    for head in (
        rf"<function={_NAME}>",
        rf'<(?:｜DSML｜)?invoke name="{_NAME}">',
        rf"<tool_call>\s*{_NAME}\s*(?=<arg_key>|</tool_call>|\{{)",
        rf"\[TOOL_CALLS\]\s*{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?",
        rf"<\|tool_call_begin\|>\s*{_NAME}\s*<\|tool_call_argument_begin\|>",
        rf"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{_NAME}\s*```json",
        rf"<｜tool▁call▁begin｜>{_NAME}<｜tool▁sep｜>",
        rf"<\|channel\|>commentary to={_NAME}[^{{}}]{{0,40}}<\|message\|>",
    )
]
# The tags that surround calls and carry nothing themselves.
_WRAPPER = re.compile(
    r"</?(?:｜DSML｜)?(?:(?:minimax:)?tool_calls?|function_calls|function|invoke)>|\[TOOL_CALLS\]"
    r"|<\|start\|>assistant|<[|｜](?:tool|python_tag|call|eo[mt])[\w▁]*[|｜]>|```(?=\s*<｜)|\s+"
)
_PARAMETER = re.compile(
    r'\s*<(?:parameter=|(?:｜DSML｜)?parameter name="|arg_key>)(?P<name>[\w.-]+)'
    r'(?:"[^<>]*>|>|</arg_key>\s*<arg_value>)\n?(?P<value>.*?)\n?'
    r"</(?:(?:｜DSML｜)?parameter|arg_value)>"
    r"(?=\s*(?:<(?:｜DSML｜)?parameter|<arg_key>|</(?:｜DSML｜)?(?:function|invoke|tool_call)>|\Z))",
    re.DOTALL,
)
_CALL_END = re.compile(r"\s*(</|\Z)")
_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
_JSON = json.JSONDecoder(strict=False)
Call = tuple[str, object]  # the tool's name and its arguments


class MarkupFilter:
    """Listens to a reply. It passes `<think>` text on as reasoning, and holds calls back."""

    def __init__(self, listener: Listener, offer: Offer) -> None:
        self._listener, self._offer = listener, offer
        self._begin()

    def _begin(self) -> None:
        self._shown: list[str] = []
        self._held: list[str] = []  # It starts with what may be a tag.
        self._think_end = ""  # This is the closing tag while reasoning is open.
        self._has_thought = self._in_calls = False

    def reasoning(self, delta: str) -> None:
        self._listener.reasoning(delta)

    def progress(self, label: str, fraction: float | None) -> None:
        self._listener.progress(label, fraction)

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        self._begin()
        self._listener.retrying(reason, attempt, wait_s)

    def text(self, delta: str) -> None:
        self._held.append(delta)
        if not self._in_calls:
            rest = self._pass_on("".join(self._held))
            self._held = [rest] if rest else []

    def _pass_on(self, text: str) -> str:
        """Returns the part that has to wait for more."""
        if not self._shown and not self._think_end:
            start = text.lstrip()
            if tag := next(filter(start.startswith, _THINK_TAGS), None):
                text, self._think_end = start.removeprefix(tag), _THINK_TAGS[tag]
            elif any(tag.startswith(start) for tag in _THINK_TAGS):
                return text
            elif self._has_thought:
                text = start
        if self._think_end:
            thought, closed, rest = text.partition(self._think_end)
            cut = len(thought) if closed else _unfinished(thought, (self._think_end,))
            self._listener.reasoning(thought[:cut])
            if not closed:
                return thought[cut:]
            self._think_end, self._has_thought = "", True
            return self._pass_on(rest)
        opener = _OPENER.search(text)
        self._in_calls = bool(
            opener and not _is_quoted("".join(self._shown) + text[: opener.start()])
        )
        cut = opener.start() if opener and self._in_calls else _unfinished(text, _OPENERS)
        if cut:
            self._shown.append(text[:cut])
            self._listener.text(text[:cut])
        return text[cut:]

    def finish(self, message: AssistantMessage) -> AssistantMessage:
        """The message with its markup parsed. Text that was held back in vain is passed on."""
        parsed = _with_reasoning(message)
        if not message.calls and message.stop == "end" and self._offer.tools:
            text, calls = _split_calls(parsed.text, self._offer)
            made = (ToolCall(f"call_{os.urandom(6).hex()}", n, _as_json(a)) for n, a in calls)
            parsed = replace(parsed, text=text, calls=tuple(made))
        shown = "".join(self._shown)
        if self._held and parsed.text.startswith(shown) and (rest := parsed.text[len(shown) :]):
            self._listener.text(rest)
        return message if parsed == message else replace(parsed, replay=())


def _unfinished(text: str, tags: tuple[str, ...]) -> int:
    """Where the end of the text could be the start of a tag, or else its length."""
    at = max(text.rfind("<"), text.rfind("["))
    return at if at >= 0 and any(tag.startswith(text[at:]) for tag in tags) else len(text)


def _with_reasoning(message: AssistantMessage) -> AssistantMessage:
    text = message.text.lstrip()
    if tag := next(filter(text.startswith, _THINK_TAGS), None):
        thought, _, answer = text.removeprefix(tag).partition(_THINK_TAGS[tag])
    else:  # Some templates write the opening tag themselves.
        thought, closed, answer = text.partition("\n</think>\n")
        if not closed or message.reasoning or "<think>" in thought or _is_quoted(f"{thought}\n"):
            return message
    rest = replace(message, text=answer.lstrip(), reasoning=message.reasoning + thought.strip())
    return _with_reasoning(rest) if tag else rest


def _is_quoted(before: str) -> bool:
    """Whether what follows this text is in a code block, a code span or a quotation."""
    fence = ""
    for marks, rest in _FENCE.findall(before):
        if not fence:
            fence = marks
        elif marks.startswith(fence) and not rest.strip():
            fence = ""
    line = before.rpartition("\n")[2]
    is_indented = line.startswith(("    ", "\t")) and before.strip()
    paragraph = _FENCE.sub("\n", before).rpartition("\n\n")[2]
    in_span = len(re.findall("`+", paragraph)) % 2
    return bool(fence or is_indented or in_span or line.lstrip().startswith(">"))


def _split_calls(text: str, offer: Offer) -> tuple[str, list[Call]]:
    """The text without its calls, and the calls."""
    with suppress(ValueError, RecursionError):  # Llama 3 answers with the bare object.
        bare = list(_from_json(json.loads(text)))
        if bare and all(tool_meant(name, offer) for name, _ in bare):
            return "", bare
    prose, taken = "", 0
    calls: list[Call] = []
    for opener in islice(_OPENER.finditer(text), MAX_OPENERS):
        before = prose + text[taken : opener.start()]
        if opener.start() < taken or _is_quoted(before):
            continue
        found, end = _run_of_calls(text, opener.start())
        if not found:
            break
        # Markup in the middle of a sentence is being talked about.
        if not before.rpartition("\n")[2].strip() or end == len(text):
            prose, calls, taken = f"{before.rstrip()}\n\n", calls + found, end
    return ((prose + text[taken:]).strip(), calls) if calls else (text, [])


def _run_of_calls(text: str, at: int) -> tuple[list[Call], int]:
    """The calls from `at` on and where they end. There are none if one of them is broken."""
    calls: list[Call] = []
    try:
        while at < len(text):
            if head := next(filter(None, (head.match(text, at) for head in _HEADS)), None):
                arguments, at = _arguments(text, head.end())
                calls.append((head["name"], arguments))
            elif wrapper := _WRAPPER.match(text, at):
                at = wrapper.end()
            elif text.startswith(("{", "[{"), at) or (text[at] == "[" and not calls):
                value, at = _JSON.raw_decode(text, at)
                calls += _from_json(value)
            else:
                break
    except (ValueError, RecursionError):
        return [], at
    return calls, at


def _arguments(text: str, at: int) -> tuple[object, int]:
    if brace := re.compile(r"\s*\{").match(text, at):
        return _JSON.raw_decode(text, brace.end() - 1)
    arguments = {}
    while parameter := _PARAMETER.match(text, at):
        arguments[parameter["name"]], at = parameter["value"], parameter.end()
    if not _CALL_END.match(text, at):
        raise ValueError
    return arguments, at


def _from_json(value: object) -> Iterator[Call]:
    for item in value if isinstance(value, list) else [value]:
        match item:
            case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
                yield name, given
            case _:
                raise ValueError


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
