"""`web_search` and `web_fetch`."""
