"""The two tools. Each asks for its hosts as it comes to them, since a redirect can add one.

Their implementation is imported at the first call, as most sessions make none.
"""

import re
from functools import partial

from pydantic import Field

from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.tool import Action, Availability, CallContext, Tool
from tui.tools.define import Arguments, builtin


class FetchArguments(Arguments):
    url: str


class SearchArguments(Arguments):
    query: str = Field(min_length=1, max_length=1000)


async def _fetch(arguments: FetchArguments, context: CallContext) -> Action:
    from tui.tools.web.pages import fetch

    url = arguments.url.strip()
    url = url if re.match(r"\w+://", url) else f"https://{url}"
    return Action(None, partial(fetch, url, context))


async def _search(store: ConfigStore, arguments: SearchArguments, context: CallContext) -> Action:
    from tui.tools.web.engines import search

    return Action(None, partial(search, arguments.query, store.config.web.searxng_url, context))


def web_tools(store: ConfigStore) -> tuple[Tool, ...]:
    traits = {
        "availability": Availability.PLAN,
        "asks": "for a new host",
        "parallel": lambda _: True,
    }
    return (
        builtin(
            "web_search", "Search the web.", SearchArguments, partial(_search, store), **traits
        ),
        builtin("web_fetch", "Fetch a web page as Markdown.", FetchArguments, _fetch, **traits),
    )
