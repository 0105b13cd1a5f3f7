"""Draws a cast as a GIF: `python render.py FILE.cast`. Needs the DejaVu Sans Mono fonts."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import pyte
from PIL import Image, ImageDraw, ImageFont
from pyte.screens import Char

FONT_PX, CELL_WIDTH, CELL_HEIGHT, BASELINE = 20, 12, 24, 19  # box-drawing lines just meet
MARGIN = 12
FRAME_MS = 100
STILL_MS = 1000
LEAVE_SCREEN = "\x1b[?1049l"


@cache
def font(bold: bool, italics: bool) -> ImageFont.FreeTypeFont:
    style = "Bold" * bold + "Oblique" * italics
    name = f"DejaVuSansMono-{style}.ttf" if style else "DejaVuSansMono.ttf"
    try:
        return ImageFont.truetype(name, FONT_PX)
    except OSError:
        sys.exit(f"{name} is missing. Install DejaVu (fonts-dejavu on Debian and Ubuntu).")


def shape(character: str, bold: bool, italics: bool) -> Image.Image:
    mask = Image.new("L", (CELL_WIDTH, CELL_HEIGHT))
    ImageDraw.Draw(mask).text((0, BASELINE), character, 255, font(bold, italics), "ls")
    return mask


@cache
def tile(cell: Char) -> Image.Image:
    ink = "#d9dee6" if cell.fg == "default" else f"#{cell.fg}"
    paper = "#14171c" if cell.bg == "default" else f"#{cell.bg}"
    if cell.reverse:
        ink, paper = paper, ink
    for style in ((cell.bold, cell.italics), (False, False)):  # the plain face has more glyphs
        if (mask := shape(cell.data, *style)) != shape("\U0010ffff", *style):
            break
    else:
        sys.exit(f"The font has no glyph for {cell.data!r}.")
    if cell.underscore:
        mask.paste(255, (0, BASELINE + 2, CELL_WIDTH, BASELINE + 3))
    image = Image.new("RGB", mask.size, paper)
    # Eight shades look as smooth as 256, and leave room in the palette for every colour.
    image.paste(ink, mask=mask.point(lambda shade: round(shade * 7 / 255) * 255 // 7))
    return image


def screens(cast: Path) -> Iterator[tuple[int, list[list[Char]]]]:
    """What was on show, with its time in milliseconds."""
    header, *events = map(json.loads, cast.read_bytes().splitlines())
    screen = pyte.Screen(header["width"], header["height"])
    stream = pyte.Stream(screen)
    started = False
    times = [int(seconds * 1000) // FRAME_MS * FRAME_MS for seconds, _, _ in events]
    for (_, code, data), now, then in zip(events, times, [*times[1:], None], strict=True):
        if code == "o":
            stream.feed(data.partition(LEAVE_SCREEN)[0])
        # A page that doesn't animate shows the first frame, so skip the flicker of starting up.
        started = started or (
            (then or now) - now >= STILL_MS and "".join(screen.display).strip() != ""
        )
        if started and now != then:
            rows = (screen.buffer[y] for y in range(screen.lines))
            yield now, [[row[x] for x in range(screen.columns)] for row in rows]


def draw(rows: list[list[Char]]) -> Image.Image:
    size = (len(rows[0]) * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, "#14171c")
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            image.paste(tile(cell), (MARGIN + x * CELL_WIDTH, MARGIN + y * CELL_HEIGHT))
    return image


def render(cast: Path) -> Path:
    times, shown = zip(*screens(cast), strict=True)
    tiles = [tile(cell) for cell in {cell for rows in shown for row in rows for cell in row}]
    colours = Counter(colour for each in tiles for _, colour in each.getcolors())
    palette = Image.new("P", (1, 1))
    palette.putpalette([part for colour, _ in colours.most_common(255) for part in colour])
    first, *rest = (
        draw(rows).quantize(palette=palette, dither=Image.Dither.NONE) for rows in shown
    )
    lengths = [then - now for now, then in pairwise(times)]
    gif = cast.with_suffix(".gif")
    first.save(gif, save_all=True, append_images=rest, duration=[*lengths, STILL_MS], loop=0)
    return gif


if __name__ == "__main__":
    print(render(Path(sys.argv[1])))
