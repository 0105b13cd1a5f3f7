from tui.screens.dialogs.forms import FormScreen
from tui.widgets.composer.draft import MAX_CHARS


async def test_a_paste_past_the_limit_is_refused_in_a_form(console):
    ui = await console()
    form = FormScreen("Form", "", {"properties": {"name": {}}}, None, ui.chat.keys)
    ui.app.call_later(ui.app.push_screen, form)
    await ui.see("Send")
    await ui.paste("x" * (MAX_CHARS + 1))
    await ui.see("Not pasted")
