"""The text of a PDF, by page."""

import logging
from typing import BinaryIO

from anyio import from_thread
from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.naming import counted
from tui.tools.files.paths import fitting

_NO_TEXT = "[No text. The page may be a scan.]"
logging.getLogger("pypdf").addHandler(logging.NullHandler())  # Its warnings would reach the screen.


def read_pdf(file: BinaryIO, shown: str, first: int, limit: int, budget: int) -> ToolResult:
    """`first` and `limit` count pages."""

    def page(number: int) -> str:
        from_thread.check_cancelled()
        return f"[Page {number}]\n{pages[number - 1].extract_text().strip() or _NO_TEXT}"

    try:
        pages = PdfReader(file).pages
        rows = fitting(map(page, range(first, len(pages) + 1)[:limit]), budget)
    except FileNotDecryptedError:
        raise ToolError(f"{shown} needs a password. Ask the user for an open copy.") from None
    except Exception as error:  # A damaged file makes pypdf raise errors of many kinds.
        raise ToolError(f"{shown} can't be read as a PDF: {error}. Try pdftotext.") from None
    if not rows:
        raise ToolError(f"{shown} has only {counted(len(pages), 'page')}. Use a smaller offset.")
    if (last := first + len(rows) - 1) < len(pages):
        rows.append(f"[It has {len(pages):,} pages. Continue with offset={last + 1}.]")
    is_whole = (first, last) == (1, len(pages))
    outcome = counted(last, "page") if is_whole else f"pages {first:,}-{last:,}"
    return ToolResult("\n".join(rows), outcome=outcome)
