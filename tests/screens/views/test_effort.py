import tomllib

from tests.support.views import closed, opened, row


async def test_the_levels_are_listed_and_one_is_saved(small, model, snapshot):
    ui = await opened(await small(model="gpt-6.2-sol"), "/effort", "in use")
    assert row(ui, "in use")[0] == "medium"
    await ui.press("up", "up")
    await ui.see("has no off level")
    await ui.matches(snapshot)
    await ui.press("down", "down", "down", "ctrl+s")
    await closed(ui)
    await ui.see("Saved as the default effort")
    await ui.turn()
    assert model.requests[0].body["reasoning_effort"] == ui.koda.status.effort == "high"
    assert tomllib.loads(ui.store.user_file.read_text()) == {"effort": "high"}


async def test_a_level_by_name_applies_at_once_and_a_wrong_one_is_explained(small):
    ui = await small('effort = "low"', model="gpt-6.2-sol")
    await ui.submit("/effort MAX")
    await ui.until(lambda: ui.chat.status.effort == "max")
    await ui.submit("/effort default")
    await ui.until(lambda: ui.chat.status.effort == "low")
    await ui.submit("/effort lots")
    await ui.see("There is no effort lots")
