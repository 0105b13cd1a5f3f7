import os

from tui.runtime.util.dirs import state_dir
from tui.widgets.composer import history
from tui.widgets.composer.draft import PromptDraft


def test_the_file_is_private_and_survives_a_torn_line():
    history.save(
        first := PromptDraft("see [Paste 1: 2 lines]", {"[Paste 1: 2 lines]": "é\n\ud800"})
    )
    with (path := state_dir() / "history.jsonl").open("ab") as file:
        file.write(b'\n[1]\n{"shown": "\xff')
    history.save(last := PromptDraft("next"))
    assert history.load() == [first, last]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_prompt_with_a_space_before_it_or_a_huge_one_is_not_saved():
    history.save(PromptDraft(" my password is"))
    history.save(PromptDraft("x" * (history.MAX_SAVED_CHARS + 1)))
    assert history.load() == []


def test_the_file_is_trimmed_to_the_latest(monkeypatch):
    monkeypatch.setattr(history, "MAX_ENTRIES", 2)
    for number in range(6):
        history.save(PromptDraft(str(number)))
    assert history.load() == [PromptDraft("4"), PromptDraft("5")]
    assert len((state_dir() / "history.jsonl").read_text().splitlines()) == 2


def test_only_the_end_of_a_huge_file_is_read_and_kept():
    history.save(PromptDraft("too old"))
    os.truncate(path := state_dir() / "history.jsonl", 8 * 2**30)
    history.save(last := PromptDraft("latest"))
    assert history.load() == [last]
    assert path.stat().st_size <= history.MAX_BYTES
