"""Every key that the chat screen knows, and the `[keys]` table that rebinds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from textual import events
from textual.binding import Binding
from textual.keys import REPLACED_KEYS, key_to_character
from textual.keys import Keys as TextualKeys

from tui.runtime.util.text import visible
from tui.terminal.textual_internals import MODIFIER_FUNCTIONAL_KEYS, key_name
from tui.widgets.subagents import SubagentPanes
from tui.widgets.transcript import Transcript


@dataclass(frozen=True)
class Action:
    keys: str
    summary: str


CHAT = {
    "interrupt": Action("escape", "Interrupt the turn, or close what is open"),
    "cancel": Action("ctrl+c", "Clear the draft, else interrupt, else quit"),
    "plan": Action("shift+tab", "Turn plan mode on or off"),
    "palette": Action("ctrl+p", "Open the command palette"),
    "help": Action("f1", "List the commands and keys"),
    "accept": Action("ctrl+t", "Take the offer: carry out the plan, or add the grant"),
    "rerun": Action("ctrl+x", "Rerun a denied command unsandboxed, or start a plan in auto mode"),
    "next_offer": Action("alt+o,f3", "Show the next offer, when there are several"),
    "browse": Action("tab", "Complete, or move to the conversation and its panes"),
    "find": Action("ctrl+s", "Search the conversation"),
    "expand": Action("ctrl+o", "Expand or fold every card"),
    "copy": Action("alt+c", "Copy the last reply"),
    "page_up": Action("pageup", "Scroll up"),
    "page_down": Action("pagedown", "Scroll down"),
    "top": Action("ctrl+home", "Go to the start of the conversation"),
    "bottom": Action("ctrl+end", "Go to the end, and follow it"),
    "redraw": Action("ctrl+l", "Redraw the screen"),
    "suspend": Action("ctrl+z", "Suspend koda; fg brings it back"),
}
TABS = {
    "next_tab": Action("alt+n,ctrl+right_square_bracket,ctrl+pagedown", "Go to the next tab"),
    "previous_tab": Action("alt+p,ctrl+pageup", "Go to the previous tab"),
    "waiting_tab": Action("alt+w,ctrl+backslash", "Go to the next tab that waits for you"),
    **{f"tab_{n}": Action(f"alt+{n}", f"Go to tab {n}") for n in range(1, 10)},
}
COMPOSER = {
    "send": Action("enter", "Send; during a turn, queue for the next step"),
    "newline": Action("ctrl+j,shift+enter,alt+enter", "Break the line"),
    "editor": Action("ctrl+g", "Edit the draft in $VISUAL or $EDITOR"),
    "paste_image": Action("ctrl+v,alt+v", "Attach the image on the clipboard"),
    "up": Action("up", "Up a row, then to earlier prompts"),
    "down": Action("down,ctrl+n", "Down a row, then to later prompts"),
    "history": Action("ctrl+r", "Search earlier prompts"),
    "left": Action("left,ctrl+b", "Back a character"),
    "right": Action("right,ctrl+f", "Forward a character"),
    "word_left": Action("alt+b,ctrl+left,alt+left", "Back a word"),
    "word_right": Action("alt+f,ctrl+right,alt+right", "Forward a word"),
    "line_start": Action("ctrl+a,home", "To the start of the line"),
    "line_end": Action("ctrl+e,end", "To the end of the line"),
    "backspace": Action("backspace,ctrl+h,shift+backspace", "Delete the character before"),
    "delete": Action("delete,ctrl+d", "Delete the character after; Ctrl+D on no draft quits"),
    "cut_word_left": Action("ctrl+w,alt+backspace,ctrl+backspace", "Cut the word before"),
    "cut_word_right": Action("alt+d,ctrl+delete", "Cut the word after"),
    "cut_to_start": Action("ctrl+u", "Cut to the start of the line"),
    "cut_to_end": Action("ctrl+k", "Cut to the end of the line"),
    "yank": Action("ctrl+y", "Put back what was cut"),
    "undo_edit": Action("ctrl+underscore,ctrl+slash", "Undo the last edit"),
}
ACTIONS = CHAT | TABS | COMPOSER
NO_KEY = "(no key)"

_MODIFIERS = {"alt", "ctrl", "meta", "shift", "super"}
_NAMED = {key.value.rpartition("+")[2] for key in TextualKeys} - {"return", "<ignore>", "<any>"}
_SPELLINGS = {"esc": "escape", "return": "enter", "pgup": "pageup", "pgdn": "pagedown"}
_PRINTED = {"escape": "Esc", "pageup": "PgUp", "pagedown": "PgDn", "space": "Space"}
_PRINTED |= {"up": "↑", "down": "↓", "left": "←", "right": "→"}


def _character(key: str) -> str | None:
    return key_to_character(REPLACED_KEYS.get(key, key))


def printed(key: str) -> str:
    """`ctrl+j` as Ctrl+J."""
    parts = [_PRINTED.get(part, part) for part in key.split("+")]
    if key.rpartition("+")[2] not in ("enter", "tab", "backspace", "delete", *_PRINTED):
        parts[-1] = _character(parts[-1]) or parts[-1]
    if len(parts) == 1 and len(parts[0]) == 1:
        return parts[0]
    return "+".join(part[0].upper() + part[1:] for part in parts)


def pane_bindings() -> dict[str, Binding]:
    """The keys of the conversation and the subagent panes, which are Textual bindings, by id."""
    bindings = Binding.make_bindings([*Transcript.BINDINGS, *SubagentPanes.BINDINGS])
    named: dict[str, Binding] = {}
    for binding in bindings:
        if name := binding.id:
            keys = f"{named[name].key},{binding.key}" if name in named else binding.key
            named[name] = binding.with_key(keys)
    return named


def is_modifier(key: str) -> bool:
    """Terminals with the Kitty protocol report Shift and the like on their own."""
    return key in MODIFIER_FUNCTIONAL_KEYS or key.endswith("_lock")


def character_of(event: events.Key) -> str | None:
    """What the key types, if anything."""
    modified = event.key.startswith(("alt+", "ctrl+", "meta+", "super+"))
    character = event.character
    return (
        character
        if character and not modified and character >= " " and visible(character) == character
        else None
    )


def _parse(written: str) -> str:
    """Textual's name for a key as a person writes it."""
    *modifiers, key = (part.strip() for part in written.split("+"))
    held = sorted({modifier.lower() for modifier in modifiers})
    if held or len(key) > 1:
        key = _SPELLINGS.get(key.lower(), key.lower())
    if len(key) == 1 and not key.isalnum():
        key = key_name(key)
    if not key or not _MODIFIERS.issuperset(held) or not (key in _NAMED or _character(key)):
        raise ValueError(f'{written.strip()!r} is not a key. Write it like "ctrl+t" or "f2"')
    return "+".join([*held, key])


def _types_text(key: str) -> bool:
    character = _character(key.removeprefix("shift+"))
    return character is not None and character.isprintable()


class Keys:
    def __init__(self) -> None:
        self.bind({})

    def bind(self, table: Mapping[str, str], others: Collection[str] = ()) -> list[str]:
        """Apply the entries that are right, and return a sentence for each that is not.

        `others` are ids of Textual bindings; what the table gives them goes into `keymap`.
        """
        self._bound = {name: action.keys.split(",") for name, action in ACTIONS.items()}
        self.keymap: dict[str, str] = {}
        chosen: dict[str, str] = {}
        faults = []
        for written, value in table.items():
            name = written.strip().lower()
            try:
                if name not in ACTIONS and name not in others:
                    near = get_close_matches(name, [*ACTIONS, *others], 1)
                    advice = f"Did you mean {near[0]}?" if near else "/help lists them."
                    faults.append(f"[keys] has no action {written!r}. {advice}")
                    continue
                keys = [_parse(key) for key in value.split(",")]
                if name in others:
                    self.keymap[name] = ",".join(keys)
                    continue
                for key in keys:
                    if _types_text(key):
                        raise ValueError(f"{printed(key)!r} types text. Add ctrl+ or alt+")
                    if chosen.get(key, name) != name:
                        raise ValueError(f"{printed(key)} is already given to {chosen[key]}")
            except ValueError as error:
                faults.append(f"[keys] {name}: {error}.")
                continue
            chosen |= dict.fromkeys(keys, name)
            self._bound[name] = keys
        for name, keys in self._bound.items():
            self._bound[name] = [key for key in keys if chosen.get(key, name) == name]
            # A tab's number is only a short cut, so the user's own binding may take its key.
            if not self._bound[name] and not name.startswith("tab_"):
                taken = f"{chosen[keys[0]]} took {printed(keys[0])}"
                faults.append(f"[keys] {taken}, so {name} has no key. Give it one.")
        self._actions = {key: name for name, keys in self._bound.items() for key in keys}
        return faults

    def action(self, key: str) -> str:
        return self._actions.get(key, "")

    def binds(self, key: str) -> bool:
        return key in self._actions or any(key in keys.split(",") for keys in self.keymap.values())

    def label(self, action: str, most: int = 1) -> str:
        return ", ".join(map(printed, self._bound[action][:most])) or NO_KEY
