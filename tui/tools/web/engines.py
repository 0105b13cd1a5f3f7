"""`web_search`: the user's SearXNG, or engines that need no key."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from anyio import to_thread

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.util.text import one_line
from tui.tools.web.access import get, permit, proxy_to, reaching
from tui.tools.web.pages import as_data

MAX_RESULTS = 8
ENGINES = ("duckduckgo", "yahoo")  # The second is asked only if the first finds nothing.

Hit = tuple[Any, Any, Any]  # title, URL and excerpt, as the engine sent them


async def search(query: str, searxng_url: str | None, context: CallContext) -> ToolResult:
    hits = await (
        _searxng(searxng_url, query, context) if searxng_url else _keyless(query, context)
    )
    entries = ["\n".join(one_line(str(part), 500) for part in hit) for hit in hits[:MAX_RESULTS]]
    text = as_data("\n\n".join(entries)) if entries else "No results. Try other words."
    return ToolResult(text, outcome=f"{len(entries)} found")


async def _searxng(base_url: str, query: str, context: CallContext) -> list[Hit]:
    base = base_url.rstrip("/").removesuffix("/search")
    url = f"{base}/search?{urlencode({'q': query, 'format': 'json'})}"
    page = await get("web_search", url, context, f"Search for: {query}")
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        results = json.loads(page.body)["results"]
        return [(r.get("title", ""), r["url"], r.get("content", "")) for r in results]
    raise ToolError(
        f"SearXNG answered HTTP {page.status} with no results. It needs json in search.formats."
    )


def _engine_urls() -> dict[str, str]:
    from ddgs import engines

    known = engines.ENGINES["text"]
    return {name: known[name].search_url for name in ENGINES if name in known}


def _ask_engine(engine: str, query: str, proxy: str) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    with suppress(DDGSException):  # ddgs also raises this when it finds nothing.
        results = DDGS(proxy, timeout=15).text(query, backend=engine, max_results=MAX_RESULTS)
        return [(r["title"], r["href"], r["body"]) for r in results]
    return []


async def _keyless(query: str, context: CallContext) -> list[Hit]:
    for engine, url in (await to_thread.run_sync(_engine_urls)).items():
        host = reaching(url, f"Search for: {query}")
        await permit("web_search", host, context)
        async with proxy_to("web_search", host) as proxy:
            ask = partial(_ask_engine, engine, query, proxy)
            if results := await to_thread.run_sync(ask, abandon_on_cancel=True):
                return results
    raise ToolError("No results: the engines found nothing, or didn't answer. Try other words.")
