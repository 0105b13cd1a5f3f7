"""Keeps a chat template's markers, where a file or a result holds them, from acting as markers.

llama.cpp reads `<|im_end|>` as the end of a turn wherever it stands in the prompt. So an unseen
character goes after the first of each marker, and comes out again of what the model copies.
"""

import re

BREAK = "\u2060"
_TAG = re.compile(r"<[^<>\s'\"]{1,48}>|\[/?[A-Z_]{3,}\]")
_ALWAYS = (r"<[|｜][^<>\s]{1,48}>", r"</?(?:think|tool_call|tool_response)>")


class Markers:
    def __init__(self, template: str) -> None:
        own = sorted(map(re.escape, set(_TAG.findall(template))))
        self._pattern = re.compile("|".join([*_ALWAYS, *own]))

    def defuse(self, text: str) -> str:
        return self._pattern.sub(lambda found: found[0][0] + BREAK + found[0][1:], text)


def restore(text: str) -> str:
    return text.replace(f"<{BREAK}", "<").replace(f"[{BREAK}", "[")
