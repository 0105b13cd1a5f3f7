import pytest

from tui.runtime.protocol.events import StatusChanged
from tui.widgets.strips.status import StatusBar, Surroundings, abbreviated

SHOP = Surroundings("~/work/shop")


def drawn(width, around=SHOP, **changes):
    fields = {"model": "vendor/some-coder-480b", "mode": "auto", "role": "reviewer"}
    fields |= {"sandbox": "landlock", "busy": False, "tokens": 96_000, "window": 128_000}
    bar = StatusBar()
    bar.show(StatusChanged(**fields | {"cost": 1.5, "withheld": ()} | changes), around)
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


def test_the_branch_the_jobs_and_the_effort_fit_in_80_columns():
    around = Surroundings("~/work/shop", "fix/tax", jobs=2)
    row = drawn(78, around, role="main", model="gpt-6", effort="high")
    assert all(part in row for part in ("gpt-6 high", "(fix/tax)", "2 jobs"))


def test_with_yes_the_bar_says_at_every_width_that_calls_run_unasked():
    around = Surroundings("~/work/shop", "main", unasked=True)
    for width in range(38, 120):
        assert "unasked" in drawn(width, around, mode="ask").lower()
    assert "PLAN" in drawn(80, around, mode="plan")
