import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tui.widgets.composer.draft import Draft
from tui.widgets.composer.vim import Vim

ESC = "\x1b"


def after(text, keys):
    """`|` marks the cursor. The keys begin in normal mode."""
    draft, vim = Draft(text.replace("|", "")), Vim()
    draft.cursor, vim.normal = text.index("|"), True
    for key in keys:
        if plain := vim.key(draft, *(("interrupt", None) if key == ESC else ("", key))):
            draft.edit(*plain)
    return f"{draft.text[: draft.cursor]}|{draft.text[draft.cursor :]}"


@pytest.mark.parametrize(
    ("before", "keys", "expected"),
    [
        ("|one two.x three", "2w", "one two|.x three"),
        ("|one two.x three", "WE", "one two.|x three"),
        ("one two thre|e", "2b", "one |two three"),
        ("  one |two", "^", "  |one two"),
        ("one |two", "0$", "one tw|o"),
        ("|a,b,c,d", "f,;;,", "a,b|,c,d"),
        ("|one two three", "dw", "|two three"),
        ("|one two three", "d2w", "|three"),
        ("one |two\nthree", "dw", "one| \nthree"),
        ("|one two", f"cwsix{ESC}w.", "six si|x"),
        ("one t|wo three", f"ciw2{ESC}", "one |2 three"),
        ("one t|wo three", "daw", "one |three"),
        ('say "he|llo" now', 'di"', 'say "|" now'),
        ("f(a, (b), |c) d", "da(", "f| d"),
        ("|a-b-c", "d2t-", "|-c"),
        ("a|bcd", "2x", "a|d"),
        ("a|bcd", "xp", "ac|bd"),
        ("a|bcd", "D", "|a"),
        ("a|bcd", "Du", "a|bcd"),
        ("a\n|b\nc", "dd", "a\n|c"),
        ("a\n|b\nc", "5dd", "|a"),
        ("a\n|b\nc", "ddp", "a\nc\n|b"),
        ("a\n|b\nc", "yyP", "a\n|b\nb\nc"),
        ("a\n|b\nc", "dgg", "|c"),
        ("|a\n  b", "J", "a| b"),
        ("|a", f"ob{ESC}Oc{ESC}", "a\n|c\nb"),
        ("b|c", f"Ia{ESC}Ad{ESC}", "abc|d"),
        ("|abc", "~rx", "A|xc"),
        ("|abc", f"d{ESC}ldqx", "a|c"),
        ("|👍🏽b", "x", "|b"),
    ],
)
def test_keys_do_what_they_do_in_vim(before, keys, expected):
    assert after(before, keys) == expected


@given(
    st.text('ab ("\n.漢', max_size=12), st.text(f'hlwbeWE0^$Ggft;,dcyiapPoOuJ~.rxXsSDCY2("{ESC}')
)
@settings(max_examples=300, derandomize=True)
def test_no_keys_raise_or_put_the_cursor_outside_the_text(text, keys):
    draft, vim = Draft(text), Vim()
    for key in ESC + keys:
        if plain := vim.key(draft, *(("interrupt", None) if key == ESC else ("", key))):
            draft.edit(*plain)
        assert 0 <= draft.cursor <= len(draft.text)


async def test_the_setting_turns_it_on_and_the_hints_name_the_mode(console, model, snapshot):
    ui = await console("vim = true", size=(80, 24))
    await ui.type("fix the the bug")
    await ui.see("Esc normal mode")
    await ui.press("escape")
    await ui.type("bbdw")
    await ui.matches(snapshot)
    await ui.turn("")
    assert "fix the bug" in model.requests[0].user_texts[-1]
    await ui.type("dw")
    assert ui.draft == "dw"


@pytest.mark.parametrize(("keys", "typed"), [(["ctrl+c"], "says"), (["d", "d"], "/sessions")])
async def test_a_new_draft_is_typed_as_text(console, keys, typed):
    ui = await console("vim = true")
    await ui.type("one")
    await ui.press("escape", *keys)
    await ui.type(typed)
    assert ui.draft == typed
