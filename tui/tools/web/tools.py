"""The two tools. Each asks for its hosts as it comes to them, since a redirect can add one."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from anyio import to_thread
from pydantic import Field

from tui.runtime.config.store import ConfigStore
from tui.runtime.results import ToolResult
from tui.runtime.text import one_line
from tui.runtime.tool import Action, CallContext, Reach, Tool, ToolError
from tui.tools.builtin import Arguments, builtin
from tui.tools.web.access import get, passage, permit, reaching
from tui.tools.web.pages import as_data, to_markdown

MAX_RESULTS = 8
ENGINES = ("duckduckgo", "yahoo")  # the second only if the first has nothing


class FetchArguments(Arguments):
    url: str


class SearchArguments(Arguments):
    query: str = Field(min_length=1, max_length=1000)


async def _fetch(arguments: FetchArguments, context: CallContext) -> Action:
    url = arguments.url.strip()
    url = url if "://" in url else f"https://{url}"
    reaching(url)

    async def run() -> ToolResult:
        page = await get("web_fetch", url, context)
        text = await to_thread.run_sync(to_markdown, page, abandon_on_cancel=True)
        failed = page.status >= 400
        told = as_data(f"HTTP {page.status} from {page.url}\n\n{text[:2000] if failed else text}")
        outcome = f"HTTP {page.status}" if failed else f"{len(text):,} characters"
        return ToolResult(told, is_error=failed, outcome=outcome)

    return Action(None, run)


async def _searxng(base_url: str, query: str, context: CallContext) -> list[tuple[Any, ...]]:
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


def _ask_engine(engine: str, query: str, proxy: str) -> list[tuple[Any, ...]]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    with suppress(DDGSException):  # also how it says that nothing was found
        results = DDGS(proxy, timeout=15).text(query, backend=engine, max_results=MAX_RESULTS)
        return [(r["title"], r["href"], r["body"]) for r in results]
    return []


async def _keyless(query: str, context: CallContext) -> list[tuple[Any, ...]]:
    for engine, url in (await to_thread.run_sync(_engine_urls)).items():
        host = reaching(url, f"Search for: {query}")
        await permit("web_search", host, context)
        async with passage("web_search", host) as proxy:
            ask = partial(_ask_engine, engine, query, proxy)
            if results := await to_thread.run_sync(ask, abandon_on_cancel=True):
                return results
    raise ToolError("No results: the engines found nothing, or didn't answer. Try other words.")


async def _search(store: ConfigStore, arguments: SearchArguments, context: CallContext) -> Action:
    async def run() -> ToolResult:
        query, searxng = arguments.query, store.config.web.searxng_url
        found = await (_searxng(searxng, query, context) if searxng else _keyless(query, context))
        entries = ["\n".join(one_line(str(p), 500) for p in parts) for parts in found[:MAX_RESULTS]]
        text = as_data("\n\n".join(entries)) if entries else "No results. Try other words."
        return ToolResult(text, outcome=f"{len(entries)} found")

    return Action(None, run)


def web_tools(store: ConfigStore) -> tuple[Tool, ...]:
    traits = {"reach": Reach.PLAN, "asks": "for a new host", "parallel": lambda _: True}
    return (
        builtin(
            "web_search", "Search the web.", SearchArguments, partial(_search, store), **traits
        ),
        builtin("web_fetch", "Fetch a web page as Markdown.", FetchArguments, _fetch, **traits),
    )
