"""The slash commands that open a view. Each imports its screen only when it is run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textual.screen import Screen

from tui.screens.slash import Slash

if TYPE_CHECKING:
    from tui.assembly import Koda

COMMANDS: tuple[Slash, ...] = ()


def skill_commands(koda: Koda) -> list[Slash]:
    """One command for each skill."""
    return []


def first_run(koda: Koda) -> Screen[None] | None:
    """Shown when no model is chosen."""
    return None
