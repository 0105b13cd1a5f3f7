"""Where the user types."""

from tui.widgets.composer.view import Composer

__all__ = ["Composer"]
