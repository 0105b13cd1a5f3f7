import pytest

from tui.runtime.providers.pace import PAUSE_S, UNPACED_EVENTS, Pace


def read(events, *, apart_s, fetch_s):
    """On a made-up clock: how often the reader had to wake, and how late it finished."""
    now, wakes = 0.0, 0
    pace = Pace(lambda: now)
    for number in range(events):
        wakes += number * apart_s > now
        now = max(now, number * apart_s) + fetch_s
        now += pace.arrived()
        pace.waiting()
    return wakes, now - (events - 1) * apart_s


def test_a_quick_stream_is_read_in_batches_and_stays_fresh():
    wakes, late_s = read(10_000, apart_s=0.001, fetch_s=0.00005)
    assert wakes < 2_000
    assert late_s < 1.1 * PAUSE_S


@pytest.mark.parametrize(("events", "apart_s"), [(UNPACED_EVENTS, 0.001), (1_000, 0.02)])
def test_a_short_or_slow_stream_is_never_held_up(events, apart_s):
    assert read(events, apart_s=apart_s, fetch_s=0.00005)[1] < 0.0001


@pytest.mark.parametrize(("fetch_s", "slowed"), [(0.0001, 1.001), (0.0005, 3), (0.003, 3)])
def test_a_reader_that_is_behind_is_not_starved(fetch_s, slowed):
    assert read(10_000, apart_s=0, fetch_s=fetch_s)[1] < 10_000 * fetch_s * slowed


def test_a_flood_is_not_paused_at_each_read_from_the_socket():
    now, paused_s = 0.0, 0
    pace = Pace(lambda: now)
    for number in range(100_000):
        now += 0.00001 if number % 1_000 else 0.0005
        paused_s += pace.arrived()
        pace.waiting()
    assert paused_s == 0
