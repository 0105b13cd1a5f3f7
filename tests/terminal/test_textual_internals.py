from itertools import product

from textual._compositor import Compositor
from textual.geometry import Region

from tests.support.model import say


async def test_any_part_of_the_screen_is_painted_as_textual_would_paint_it(console, model):
    model.script(say("\n\n".join(f"Paragraph **{n}**" for n in range(40))))
    ui = await console()
    await ui.turn()
    await ui.type("/")
    await ui.see("/help")
    ours, stock = ui.chat._compositor, Compositor()
    stock.reflow(ui.chat, ui.chat.size)

    def painted(compositor, crop):
        chops = compositor._render_chops(crop, lambda _: True)
        return [
            list(strip)
            for y in crop.line_range
            for (x, strip), end in zip(chops[y].items(), compositor.cuts[y][1:], strict=True)
            if x < crop.right and end > crop.x
        ]

    for (x, width), y, height in product([(0, 100), (0, 99), (5, 9), (99, 1)], range(27), (1, 4)):
        crop = Region(x, y, width, height)
        assert painted(ours, crop) == painted(stock, crop), crop
