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
