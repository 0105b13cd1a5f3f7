"""Images, notebooks, PDFs and unusual names."""

import json
import os

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from tests.support.calls import run_tool
from tests.support.files import plant
from tui.runtime.protocol.tool import ToolError
from tui.tools.files.tools import FILE_TOOLS

READ, LIST, WRITE, EDIT, _ = FILE_TOOLS
PLOT = {"output_type": "display_data", "metadata": {}, "data": {"image/png": "QUJD" * 50_000}}
PRINTED = {"output_type": "stream", "name": "stdout", "text": ["hello\n"]}


def code(source, *outputs):
    cell = {"cell_type": "code", "execution_count": 1, "id": source[:4], "metadata": {}}
    return cell | {"outputs": list(outputs), "source": source.splitlines(keepends=True)}


@pytest.fixture
def notebook(project):
    cells = [code("plot()", PLOT), code('x = "é"\nprint("hello")', PRINTED)]
    saved = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    plant(project, {"n.ipynb": json.dumps(saved, indent=1, ensure_ascii=False) + "\n"})
    return project / "n.ipynb"


async def test_one_read_shows_every_cell_and_no_base64(workspace, notebook):
    text = (await run_tool(READ, workspace, path="n.ipynb")).text
    assert "[image/png not shown]" in text and '\tprint("hello")\n' in text and len(text) < 400


async def test_an_edit_changes_one_line_of_a_notebook(workspace, notebook):
    before = notebook.read_text()
    await run_tool(EDIT, workspace, path="n.ipynb", old='"hello"', new='"bye"')
    assert notebook.read_text() == before.replace('\\"hello\\"', '\\"bye\\"')


async def test_cells_can_be_added_and_removed(workspace, notebook):
    old, new = "<<cell 1: code>>\nplot()", "<<cell: markdown>>\n# Title"
    await run_tool(EDIT, workspace, path="n.ipynb", old=old, new=new)
    first, second = json.loads(notebook.read_text())["cells"]
    assert first.keys() == {"cell_type", "id", "metadata", "source"}
    assert (first["source"], second["outputs"]) == (["# Title"], [PRINTED])
    with pytest.raises(ToolError, match="valid notebook"):
        await run_tool(WRITE, workspace, path="n.ipynb", content="x = 1")


async def test_a_new_notebook_can_be_written_as_cells(workspace, project):
    await run_tool(WRITE, workspace, path="new.ipynb", content="<<cell: code>>\nx = 1\n")
    assert json.loads((project / "new.ipynb").read_text())["cells"][0]["source"] == ["x = 1"]


async def test_a_pdf_is_read_by_page(workspace, project):
    def named(**entries):
        return DictionaryObject({NameObject(f"/{k}"): v for k, v in entries.items()})

    writer, font = PdfWriter(), named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier"))
    for word in (b"first", b"second"):
        page, content = writer.add_blank_page(200, 200), StreamObject()
        content.set_data(b"BT /F 12 Tf 9 9 Td (%s) Tj ET" % word)
        page.update(named(Resources=named(Font=named(F=font)), Contents=content))
    writer.write(project / "a.pdf")
    plant(project, {"cut.pdf": "%PDF-1.4\n1 0"})
    assert (
        await run_tool(READ, workspace, path="a.pdf")
    ).text == "[Page 1]\nfirst\n[Page 2]\nsecond"
    assert "offset=2" in (await run_tool(READ, workspace, path="a.pdf", limit=1)).text
    with pytest.raises(ToolError, match="can't be read as a PDF"):
        await run_tool(READ, workspace, path="cut.pdf")


async def test_an_image_is_returned_as_one(workspace, project):
    Image.new("RGB", (8, 6)).save(project / "shot.png")
    result = await run_tool(READ, workspace, path="shot.png")
    assert [image.media_type for image in result.images] == ["image/png"]


async def test_a_path_may_end_in_a_range_of_lines(workspace, project):
    plant(project, {"b.py": "a\nb\nc\nd\n"})
    assert (await run_tool(READ, workspace, path="b.py:2-3")).text.startswith("2\tb\n3\tc\n[")


async def test_a_composed_name_finds_the_decomposed_file(workspace, project):
    plant(project, {(stored := "e\u0301/re\u0301sume\u0301.md"): "old"})
    await run_tool(EDIT, workspace, path="\xe9/r\xe9sum\xe9.md", old="old", new="new")
    await run_tool(WRITE, workspace, path="\xe9/other", content="")
    assert (project / stored).read_text() == "new" and len(list(project.iterdir())) == 1


async def test_every_name_that_is_listed_can_be_read(workspace, project):
    names = ["a\nb", os.fsdecode(b"c\xff"), " d ", '"e"', "f:1", "g -> h", "9\u202fAM", "i\\n"]
    plant(project, {f"sub/{name}": "text" for name in names})
    (project / "sub/link").symlink_to("../sub/f:1")
    rows = (await run_tool(LIST, workspace, path="sub")).text.split("\n")
    for row in [*rows, "9 AM"]:
        assert (await run_tool(READ, workspace, path=f"sub/{row}")).text == "1\ttext"
