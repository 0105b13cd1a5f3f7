from tui.runtime import ledger


def test_the_log_reads_both_ways_across_a_rotation(monkeypatch):
    monkeypatch.setattr(ledger, "ROTATE_AT_BYTES", 250)
    targets = [f"host:{port}" for port in range(5)]
    for target in targets:
        ledger.record("model", target)
    assert [entry.target for entry in ledger.read()] == targets
    assert [entry.target for entry in ledger.read(newest_first=True)] == targets[::-1]
