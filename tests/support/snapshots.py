"""Compares the screen of an app under `run_test` with a stored SVG.

`pytest --snapshot-update` writes the pictures to `__snapshots__/` beside the test. Look at them
before committing.
"""

import pytest
from pytest_textual_snapshot import SVGImageExtension
from textual.widgets import Input, TextArea


def screen_text(app):
    """The characters on the screen, one line for each row."""
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips())


async def assert_screen(pilot, snapshot, name=None):
    """`snapshot` is syrupy's fixture. `name` tells apart several pictures in one test."""
    app = pilot.app
    for screen in app.screen_stack:
        for field in (*screen.query(Input), *screen.query(TextArea)):
            field.cursor_blink = False
    await pilot.pause()
    for pane in app.screen.query("BlockPane"):
        pane.draw()  # streamed text would wait for the next frame
    await pilot.wait_for_scheduled_animations()
    stored = snapshot(name=name, extension_class=SVGImageExtension)
    if stored != app.export_screenshot(title="koda", simplify=True):
        pytest.fail(
            "The screen differs from its snapshot, or has none. If this is right, run pytest "
            f"--snapshot-update and look at the picture.\n\n{screen_text(app)}",
            pytrace=False,
        )
