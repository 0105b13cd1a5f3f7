from hypothesis import given
from hypothesis import strategies as st

from tui.screens.dialogs.picker import Item, Picker, _matching

WORDS = st.text("abAß ", max_size=5)


async def opened(ui, picker):
    chosen = []
    ui.app.call_later(ui.app.push_screen, picker, chosen.append)
    await ui.see("Esc close")
    return chosen


async def test_every_item_of_a_long_list_can_be_reached(console):
    ui = await console()
    items = [Item(n, f"item {n}", detail=f"about {n}.") for n in range(5_000)]
    chosen = await opened(ui, Picker("Items", items))
    await ui.press("up")
    await ui.see("item 4999")
    await ui.press("ctrl+home", "pagedown", "pagedown", "pageup", "pageup", "down")
    await ui.see("about 1.")
    await ui.type(str(last := 4_321))
    await ui.see(f"about {last}.")
    await ui.press("enter")
    await ui.until(lambda: chosen == [last])


async def test_enter_does_nothing_when_nothing_matches(console):
    ui = await console()
    chosen = await opened(ui, Picker("Items", [Item(1, "one")]))
    await ui.submit("two")
    await ui.see("Nothing matches.")
    assert not chosen


async def test_new_items_keep_the_highlight(console):
    ui = await console()
    await opened(ui, picker := Picker("Items", [Item(1, "one"), Item(2, "two")], start=2))
    ui.app.call_later(picker.set_items, [Item(0, "zero"), Item(1, "one"), Item(2, "deux")])
    await ui.see("deux")
    assert picker.current.value == 2


async def test_markup_and_escapes_are_shown_literally(console):
    ui = await console()
    odd = "[/b][@click=app.quit]\x1b"
    await opened(ui, Picker(f"t{odd}", [Item(1, f"l{odd}", f"n{odd}", f"d{odd}")]))
    for start in "tlnd":
        await ui.see(f"{start}[/b][@click=app.quit]␛")


async def test_a_small_list_keeps_its_hints_and_its_whole_message_at_40_by_10(console):
    ui = await console(size=(40, 10))
    empty = "There is nothing to list here, and this is how to mend that."
    await opened(ui, Picker("Items", empty=empty, small=True))
    await ui.see("mend that.")


async def test_with_no_colour_the_highlight_is_in_reverse_video(console, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    ui = await console()
    await opened(ui, Picker("Items", [Item(1, "first"), Item(2, "second")]))
    rows = [line.strip("│ ") for line in ui.text.splitlines()]
    styles = [ui.app.screen.get_style_at(4, rows.index(name)) for name in ("first", "second")]
    assert [bool(style.reverse) for style in styles] == [True, False]


async def test_a_start_far_down_a_list_that_loads_late_is_in_view(console):
    ui = await console()
    await opened(ui, picker := Picker("Items", start=90))
    ui.app.call_later(picker.set_items, [Item(n, f"item {n}.") for n in range(100)])
    await ui.see("item 90.")


async def test_the_next_items_detail_is_shown_from_its_start(console):
    ui = await console()
    items = [Item(n, n, detail="\n".join(f"{n}{line}." for line in range(99))) for n in "ab"]
    await opened(ui, Picker("Items", items))
    await ui.press("shift+down")
    await ui.gone("a0.")
    await ui.press("down")
    await ui.see("b0.")


@given(st.lists(st.tuples(WORDS, WORDS)), WORDS)
def test_a_search_keeps_what_holds_every_word_with_matching_names_first(texts, query):
    def holds(text):
        return all(word in text.casefold() for word in query.casefold().split())

    items = [Item(pair, pair[0], keywords=pair[1]) for pair in texts]
    expected = sorted((p for p in texts if holds(" ".join(p))), key=lambda p: not holds(p[0]))
    assert [item.value for item in _matching(items, query)] == expected
