import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.widgets.keys import ACTIONS, NO_KEY, Keys, printed


def test_no_default_key_has_two_actions():
    keys = [key for action in ACTIONS.values() for key in action.keys.split(",")]
    assert len(keys) == len(set(keys))


def test_keys_may_be_written_in_any_case_and_order():
    keys = Keys()
    assert keys.bind({" Find": "Shift + Ctrl + F , ALT+/"}) == []
    assert keys.action("ctrl+shift+f") == keys.action("alt+slash") == "find"
    assert (keys.action("ctrl+s"), keys.label("find", most=2)) == ("", "Ctrl+Shift+F, Alt+/")


def test_two_actions_can_swap_keys():
    keys = Keys()
    assert keys.bind({"send": "ctrl+j", "newline": "Return"}) == []
    assert (keys.action("enter"), keys.action("ctrl+j")) == ("newline", "send")


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ({"plna": "f2"}, "Did you mean plan?"),
        ({"plan": "ctrl-t"}, "'ctrl-t' is not a key"),
        ({"plan": "control+t"}, "'control+t' is not a key"),
        ({"plan": ""}, "'' is not a key"),
        ({"plan": "p"}, "'p' types text"),
        ({"help": "f2", "plan": "f2"}, "F2 is already given to help"),
        ({"help": "ctrl+p"}, "help took Ctrl+P, so palette has no key"),
    ],
)
def test_a_fault_is_named_and_leaves_the_other_keys_working(table, fault):
    keys = Keys()
    [said] = keys.bind(table)
    assert fault in said
    assert keys.action("shift+tab") == "plan"


PARTS = ["ctrl", "Alt", "shift", "+", "+", ",", " ", "esc", "f2", "enter", "a", "C", "/", "é", "\0"]
WRITTEN = st.lists(st.sampled_from(PARTS) | st.text(max_size=3), max_size=5).map("".join)


@given(st.dictionaries(st.sampled_from([*ACTIONS, "pane.key", "nothing"]), WRITTEN, max_size=4))
def test_no_table_takes_a_typed_character_or_silently_leaves_an_action_without_a_key(table):
    keys = Keys()
    faults = " ".join(keys.bind(table, ["pane.key"]))
    assert not any(map(keys.action, ("a", "C", "é", "space", "slash", "comma", "plus")))
    for action in ACTIONS:
        assert keys.label(action, most=9) != NO_KEY or f"{action} has no key" in faults
    assert all(printed(key) for bound in keys.keymap.values() for key in bound.split(","))
