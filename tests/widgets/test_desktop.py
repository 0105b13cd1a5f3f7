import pytest

from tui.runtime.util.errors import KodaError
from tui.widgets.desktop import edit


def test_a_draft_with_a_broken_character_reaches_the_editor(monkeypatch):
    monkeypatch.setenv("VISUAL", "echo ' more' >>")
    assert edit("a\ud800") == "a? more"


def test_a_huge_file_from_the_editor_is_refused(monkeypatch):
    monkeypatch.setenv("VISUAL", "truncate -s 8G")
    with pytest.raises(KodaError, match="over 1,000,000 characters, so the draft is as it was"):
        edit("draft")
