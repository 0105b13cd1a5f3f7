"""Vim's normal mode for the composer: counts, motions, operators and text objects."""

import re

from tui.widgets.composer.draft import Draft

Key = tuple[str, str | None]  # an action, and the character that the key types
MAX_COUNT = 1000

_MOTION = r"[hlwbeWBEjk0^$G;, ]|gg|[fFtT].|[ia][wW\"'`()b\[\]{}B<>]"
_COMMAND = re.compile(
    rf"(?P<count>[1-9]\d*)?(?:(?P<operator>[dcy])(?P<times>[1-9]\d*)?"
    rf"(?P<object>{_MOTION}|(?P=operator))|(?P<other>r.|[iaIAoOpPuJ~.])|(?P<motion>{_MOTION}))"
)
_UNFINISHED = re.compile(r"(?:[1-9]\d*)?(?:[dcy](?:[1-9]\d*)?[iafFtTg]?|[fFtTgr])?")
_SHORT_FOR = {"x": "dl", "X": "dh", "s": "cl", "S": "cc", "D": "d$", "C": "c$", "Y": "yy"}
_WORDS = {"w": re.compile(r"\w+|[^\w\s]+"), "W": re.compile(r"\S+")}
_PAIRS = ("()b", "[]", "{}B", "<>")


class Vim:
    """It starts in insert mode, where the composer's usual keys work."""

    def __init__(self) -> None:
        self.normal = False
        self._pending = ""  # the keys of a command that is not complete yet
        self._search = ""  # the last f, F, t or T, with its character
        self._cut_lines = False  # whether the text that was last cut is whole lines
        self._last_change: tuple[str, str] = ("", "")  # a command, and the text typed after it
        self._insert_from = 0

    def takes_escape(self, draft: Draft) -> bool:
        """With no draft there is nothing to edit, so Esc keeps its usual meaning."""
        return bool(self._pending or (draft.text and not self.normal))

    def key(self, draft: Draft, action: str, character: str | None) -> Key | None:
        """None if the key was vim's. Otherwise, the key that the composer should act on."""
        if action == "interrupt" and self.takes_escape(draft):
            if not self.normal:
                typed = draft.text[self._insert_from : draft.cursor]
                self._last_change = self._last_change[0] or "i", typed
                draft.move(max(draft.left(), draft.line_start()))
            self.normal, self._pending = True, ""
            return None
        if not draft.text and not self._pending and character in ("/", "!", "@"):
            self.normal = False  # These begin a command or a mention, and mean nothing to vim here.
        if not self.normal or action or not character:
            self._pending = ""
            return ("left" if self.normal and action == "backspace" else action), character
        if not self._pending.lstrip("0123456789"):
            if character in "jk" and not self._pending:
                return "down" if character == "j" else "up", None
            character = _SHORT_FOR.get(character, character)
        self._pending += character
        if command := _COMMAND.fullmatch(self._pending):
            self._run(draft, command)
        if command or not _UNFINISHED.fullmatch(self._pending):
            self._pending = ""
        return None

    def _run(self, draft: Draft, command: re.Match[str]) -> None:
        count = min(
            int((command["count"] or "1")[:9]) * int((command["times"] or "1")[:9]), MAX_COUNT
        )
        if command["motion"]:
            if (target := self._target(draft, command["motion"], count)) is not None:
                draft.move(target)
        elif command["other"] == ".":
            keys, typed = self._last_change
            if again := _COMMAND.fullmatch(keys):
                self._run(draft, again)
            if not self.normal:
                draft.insert(typed)
                self.key(draft, "interrupt", None)
        else:
            if command["operator"]:
                self._operate(draft, command["operator"], command["object"], count)
            else:
                self._edit(draft, command["other"], count)
            if command["operator"] != "y" and command["other"] != "u":
                self._last_change, self._insert_from = (command[0], ""), draft.cursor
        if self.normal and draft.cursor == draft.line_end():  # The cursor rests on a character.
            draft.move(max(draft.left(), draft.line_start()))

    def _target(self, draft: Draft, motion: str, count: int) -> int | None:
        """Where a motion leads, or None if it fails."""
        if motion[0] in "fFtT":
            self._search = motion
        elif motion in ";," and self._search:
            kind = self._search[0] if motion == ";" else self._search[0].swapcase()
            motion = kind + self._search[1]
        start = draft.cursor
        try:
            for step in range(count):
                # A repeated t or T passes each earlier match, and stops short of the last one only.
                passes = motion[0] in "tT" and step < count - 1
                keys = {"t": "f", "T": "F"}[motion[0]] + motion[1] if passes else motion
                if (target := _step(draft, keys)) is None:
                    return None
                draft.cursor = target
            return draft.cursor
        finally:
            draft.cursor = start

    def _operate(self, draft: Draft, operator: str, motion: str, count: int) -> None:
        text, cursor = draft.text, draft.cursor
        lines = motion in (operator, "j", "k", "G", "gg")
        if motion[0] in "ia":
            if not (span := _text_object(draft, motion)):
                return
            start, end = span
        else:
            on_a_word = bool(text[cursor : cursor + 1].strip())
            if motion == operator:
                target = self._target(draft, "j", min(count - 1, text.count("\n", cursor)))
            elif operator == "c" and motion in "wW" and on_a_word:  # cw keeps the space after.
                ends = [word.end() for word in _WORDS[motion].finditer(text, cursor)]
                target = ends[min(count, len(ends)) - 1]
            else:
                target = self._target(draft, motion, count)
            if target is None:
                return
            start, end = sorted((cursor, target))
            if motion[0] in "eEft;," and target >= cursor:
                end = min(end + 1, len(text))
            elif motion in "wW" and count == 1:
                end = min(end, draft.line_end())
        if lines:
            start, end = text.rfind("\n", 0, start) + 1, f"{text}\n".index("\n", end)
        if start < end or lines:
            draft.cut, self._cut_lines = text[start:end], lines
        if operator == "y":
            draft.move(min(cursor, start) if not lines else cursor)
            return
        if lines and operator == "d":
            start, end = (start, end + 1) if end < len(text) else (max(start - 1, 0), end)
        draft.replace(start, end, "")
        if lines and operator == "d":
            draft.move(draft.line_start())
        self.normal = operator != "c"

    def _edit(self, draft: Draft, keys: str, count: int) -> None:
        text, cursor, end = draft.text, draft.cursor, draft.line_end()
        after = min(draft.right(), end)
        if keys in "iaIAoO":
            places = {"i": cursor, "a": after, "I": _step(draft, "^"), "O": draft.line_start()}
            draft.move(places.get(keys, end) or 0)
            if keys in "oO":
                draft.insert("\n")
                draft.move(draft.cursor - (keys == "O"))
            self.normal = False
        elif keys in "pP" and self._cut_lines:
            at = end if keys == "p" else draft.line_start()
            put = f"\n{draft.cut}" if keys == "p" else f"{draft.cut}\n"
            draft.paste_at(at, put * count)
            draft.move(at + (keys == "p"))
        elif keys in "pP" and draft.cut:
            draft.paste_at(after if keys == "p" else cursor, draft.cut * count)
            draft.move(draft.left())
        elif keys == "u":
            for _ in range(count):
                draft.undo()
        elif keys == "J" and end < len(text):
            draft.replace(end, len(text) - len(text[end + 1 :].lstrip(" \t")), " ")
            draft.move(end)
        elif keys == "~":
            stop = min(cursor + count, end)
            draft.replace(cursor, stop, text[cursor:stop].swapcase())
        elif keys[0] == "r" and cursor + count <= end:
            draft.replace(cursor, max(cursor + count, after), keys[1] * count)
            draft.move(draft.left())


def _step(draft: Draft, motion: str) -> int | None:
    text, cursor, start, end = draft.text, draft.cursor, draft.line_start(), draft.line_end()
    words = _WORDS["W" if motion.isupper() else "w"]
    match motion[0]:
        case "h":
            return max(draft.left(), start)
        case "l" | " ":
            return min(draft.right(), end)
        case "w" | "W":
            starts = (word.start() for word in words.finditer(text, cursor))
            return next((at for at in starts if at > cursor), len(text))
        case "e" | "E":
            return word.end() - 1 if (word := words.search(text, cursor + 1)) else cursor
        case "b" | "B":
            return draft.back_over(rf"\s*(?:{words.pattern})?")
        case "0":
            return start
        case "^":
            return end - len(text[start:end].lstrip())
        case "$":
            return end
        case "j" if end < len(text):
            return end + 1
        case "k" if start:
            return text.rfind("\n", 0, start - 1) + 1
        case "g":
            return 0
        case "G":
            return text.rfind("\n") + 1
        case "f" | "t" if (found := text.find(motion[1], cursor + 1, end)) >= 0:
            return found - (motion[0] == "t")
        case "F" | "T" if (found := text.rfind(motion[1], start, cursor)) >= 0:
            return found + (motion[0] == "T")
    return None


def _text_object(draft: Draft, keys: str) -> tuple[int, int] | None:
    """The span of `iw`, `a"`, `i(` and the like at the cursor."""
    text, cursor, around, kind = draft.text, draft.cursor, keys[0] == "a", keys[1]
    if pair := next((pair for pair in _PAIRS if kind in pair), None):
        opened: list[int] = []
        for bracket in re.finditer(f"[{re.escape(pair[:2])}]", text):
            if bracket[0] == pair[0]:
                opened.append(bracket.start())
            elif opened and (start := opened.pop()) <= cursor < bracket.end():
                return start + (not around), bracket.start() + around
        return None
    if kind in _WORDS:
        pattern = re.compile(rf"(?:{_WORDS[kind].pattern})" + (" *" if around else "| +"))
        trim = 0
    else:
        pattern, trim = re.compile(f"{kind}[^{kind}]*{kind}"), not around
    spans = (found.span() for found in pattern.finditer(text, draft.line_start(), draft.line_end()))
    return next(((start + trim, end - trim) for start, end in spans if end > cursor), None)
