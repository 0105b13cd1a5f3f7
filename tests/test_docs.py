import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
_PATH = re.compile(r"`([\w./-]+(?:/|\.py|\.md|\.jsonl?))`")


@pytest.mark.parametrize("page, base", [("docs/architecture.md", "tui"), ("CONTRIBUTING.md", "")])
def test_every_file_that_a_contributor_is_sent_to_exists(page, base):
    paths = _PATH.findall((ROOT / page).read_text())
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / base / path).exists()] == []


def test_the_architecture_page_names_every_part_of_the_runtime():
    named = _PATH.findall((ROOT / "docs/architecture.md").read_text())
    for part in [*(ROOT / "tui").glob("[a-z]*"), *(ROOT / "tui/runtime").glob("[a-z]*")]:
        if part.suffix == ".py" or (part / "__init__.py").exists():
            assert f"{part.relative_to(ROOT / 'tui')}{'/' * part.is_dir()}" in named
