"""The manual's links lead somewhere, and it names every setting, flag and subcommand."""

import re
import tomllib
from pathlib import Path
from urllib.parse import unquote

import click
import pytest
from markdown_it import MarkdownIt

from tui.cli import SUBCOMMANDS
from tui.cli.root import root
from tui.runtime.config.models import Config
from tui.runtime.config.parse import parse

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (each.attrs.get("href") or each.attrs.get("src") for each in inline)
    return [unquote(target) for target in targets if target and "://" not in target]


def anchors(page):
    """Each heading's, as GitHub spells it."""
    found = tokens(page)
    headings = (found[n + 1] for n, token in enumerate(found) if token.type == "heading_open")
    texts = ("".join(child.content for child in each.children) for each in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_picture_resolves(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - listed == set()


def test_the_example_file_shows_every_setting_and_loads_with_all_of_them():
    example = ROOT / "koda.toml.example"
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", example.read_text())
    assert parse(example, text.encode()).model_fields_set

    def keys(value):
        if isinstance(value, dict):
            return set(value) | keys(list(value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    schema = Config.model_json_schema()
    tables = (schema, *schema["$defs"].values())
    settings = {name for table in tables for name in table.get("properties", ())}
    assert settings - keys(tomllib.loads(text)) == set()


def test_the_page_on_configuration_names_every_setting():
    named = re.findall(r"`\[*(\w+)\]*`", (ROOT / "docs/configuration.md").read_text())
    assert Config.model_fields.keys() - set(named) == set()


def test_the_page_on_the_command_line_names_every_flag_and_subcommand():
    text = (ROOT / "docs/command-line.md").read_text()
    options = (each for each in root.params if isinstance(each, click.Option))
    flags = {flag for option in options for flag in option.opts}
    assert flags - set(re.findall(r"(?<![\w-])--?[\w-]+", text)) == set()
    assert SUBCOMMANDS.keys() - set(re.findall(r"`koda (\w+)", text)) == set()
