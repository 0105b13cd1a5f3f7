"""The keys to name under the composer, for each state of the screen. The most useful come first."""

from tui.runtime.protocol.agents import Mode
from tui.widgets.composer import Composer
from tui.widgets.keys import Keys
from tui.widgets.strips.hints import Hint


def while_finding(keys: Keys) -> list[Hint]:
    key = keys.label
    return [("↑↓", "other matches"), (key("interrupt"), "close"), (key("send"), "stay here")]


def in_a_pane(keys: Keys, *, subagent: bool) -> list[Hint]:
    own = [(keys.label("interrupt"), "back"), ("←→", "step"), ("Enter", "expand"), ("c", "copy")]
    if subagent:
        return [*own, (", .", "other panes"), ("z", "zoom")]
    return [*own, ("1-9", "copy code"), ("/", "find"), (keys.label("browse"), "next pane")]


def in_the_composer(keys: Keys, composer: Composer, mode: Mode, *, busy: bool) -> list[Hint]:
    key = keys.label
    if composer.searching:
        return [(key("send"), "use it"), ("↑↓", "move"), (key("interrupt"), "cancel")]
    if composer.completing:
        runs = [(key("send"), "run")] if composer.text.startswith("/") else []
        return [*runs, (key("browse"), "complete"), ("↑↓", "move"), (key("interrupt"), "close")]
    send = (key("send"), "queue for the next step" if busy else "send")
    if composer.text.startswith("!"):
        send = (key("send"), "run it as your own command, outside the sandbox")
    if composer.in_vim_normal_mode:
        return [("NORMAL", "mode"), send, ("i a", "insert"), ("u", "undo")]
    vim = [(key("interrupt"), "normal mode")] if composer.takes_escape and composer.vim else []
    if composer.text.startswith("!"):
        return [send, *vim]
    if composer.text:
        rest = ("newline", "new line"), ("editor", "editor"), ("cancel", "clear")
        return [send, *vim, *((key(action), does) for action, does in rest)]
    plan = (key("plan"), "leave plan mode" if mode == "plan" else "plan")
    if busy:
        scroll = (key("page_up"), "scroll")
        return [("Type", "to steer"), (key("expand"), "expand cards"), scroll, plan]
    others = [(key("help"), "help"), ("!", "shell"), (key("browse"), "browse")]
    return [("/", "commands"), ("@", "files"), plan, *others]
