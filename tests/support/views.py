"""What the tests of the views share."""

MARKUP = "[/bold][@click=app.quit]x[/]"
HOSTILE = f"{MARKUP}\x1b[2J"
SPELT = f"{MARKUP}␛[2J"


async def opened(ui, command, text):
    await ui.submit(command)
    await ui.see(text)
    return ui


async def closed(ui):
    await ui.until(lambda: ui.chat.is_active, "the chat screen")


def row(ui, text):
    """The words of the first row that holds this text."""
    return next(line for line in ui.text.splitlines() if text in line).strip("│ ").split()


async def survives_a_tiny_terminal(ui, text):
    await ui.resize(40, 10)
    await ui.see(text)
    await ui.press("down", "pagedown", "shift+down", "up", "pageup", "escape")
    await closed(ui)
    assert not ui.app.failure


async def in_every_look(ui, snapshot):
    for width, height in ((80, 24), (100, 30)):
        await ui.resize(width, height)
        for theme in ("light", "dark"):
            ui.app.theme = f"koda-{theme}"
            await ui.matches(snapshot, f"{theme}-{width}x{height}")


async def highlight(ui, key, value):
    await ui.press(key)
    await ui.until(lambda: ui.app.screen.current.value == value, f"{value} to be highlighted")


async def rewind(ui, key):
    await ui.press("enter")
    await ui.see("Rewind what?")
    await ui.press(key)
