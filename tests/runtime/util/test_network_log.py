from tui.runtime.util import network_log


def test_the_log_reads_both_ways_across_a_rotation(monkeypatch):
    monkeypatch.setattr(network_log, "ROTATE_AT_BYTES", 250)
    targets = [f"host:{port}" for port in range(5)]
    for target in targets:
        network_log.record("model", target)
    assert [entry.target for entry in network_log.read()] == targets
    assert [entry.target for entry in network_log.read(newest_first=True)] == targets[::-1]
