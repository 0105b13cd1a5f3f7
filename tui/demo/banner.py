"""The two rows on top of every screen of a tour: what to look at, and what is real."""

from textual.content import Content

from tui.widgets.strip import Rows, spread


class Banner(Rows):
    DEFAULT_CSS = "Banner { dock: top; background: $surface; }"

    def __init__(self, caption: str) -> None:
        super().__init__()
        self.caption = caption

    def draw(self, width: int) -> list[Content]:
        truth = Content.assemble(
            (" Demo.", "$text-secondary"),
            (" The model is scripted. The app and its tools are real.", "$text-muted"),
        )
        leave = Content.assemble(("Esc", "bold"), (" leave ", "$text-muted"))
        caption = spread(Content(f" {self.caption}"), Content(), width)
        return [caption.stylize("bold $background on $secondary"), spread(truth, leave, width)]
