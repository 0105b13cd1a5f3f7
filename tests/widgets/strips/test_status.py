import pytest

from tui.runtime.protocol.events import StatusChanged
from tui.widgets.strips.status import StatusBar, abbreviated


def drawn(width, **changes):
    fields = {"model": "vendor/some-coder-480b", "mode": "auto", "role": "reviewer"}
    fields |= {"sandbox": "landlock", "busy": False, "tokens": 96_000, "window": 128_000}
    bar = StatusBar()
    bar.show(StatusChanged(**fields | {"cost": 1.5, "withheld": ()} | changes), "~/work/shop")
    [row] = bar.draw(width)
    assert row.cell_length == width
    return row.plain


def test_a_wide_bar_shows_everything():
    parts = (
        "AUTO",
        "reviewer",
        "vendor/some",
        "~/work/shop",
        "landlock",
        "━━──",
        "96k/128k",
        "$1.50",
    )
    assert all(part in drawn(120) for part in parts)


@pytest.mark.parametrize(("tier", "shown"), [("landlock", "landlock"), ("none", "no sandbox")])
def test_the_mode_the_sandbox_and_the_context_stay_at_every_width(tier, shown):
    for width in range(38, 120):
        row = drawn(width, sandbox=tier, model="模型" * 20)
        assert "AUTO" in row
        assert shown in row
        assert "75%" in row or "96k/128k" in row


def test_counts_are_short():
    assert [*map(abbreviated, (999, 1000, 2450, 999_999, 1_048_576))] == [
        "999",
        "1k",
        "2.5k",
        "1M",
        "1M",
    ]
