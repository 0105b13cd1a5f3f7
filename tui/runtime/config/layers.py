"""Merges the layers of settings: the user's file, the project's, the environment, the flags."""

import os
from typing import Any

from pydantic import ValidationError

from tui.runtime.config.models import Config, Server, Table, entry_key
from tui.runtime.config.parse import LISTS_OF_TABLES, describe, validate
from tui.runtime.config.presets import PRESETS
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import ConfigError

_VARIABLES = {name: f"KODA_{name.upper()}" for name in ("model", "base_url", "api", "api_key_env")}
OF_ONE_ENDPOINT = ("base_url", *Server.model_fields)
# These may hold credentials, so they are only ever sent to the `base_url` that stands beside them.
PRIVATE_SETTINGS = ("api_key_env", "api_key_command", "api_key_header", "headers", "extra_body")
_FLAGS = {"model": "--model", "base_url": "--base-url", "api": "--api"}


def overrides(options: Options) -> Config:
    """Variables and flags form one layer, so that KODA_API_KEY_ENV can serve --base-url."""
    values = {name: (variable, os.environ.get(variable)) for name, variable in _VARIABLES.items()}
    values |= {n: (flag, getattr(options, n)) for n, flag in _FLAGS.items() if getattr(options, n)}
    if options.base_url and os.environ.get("KODA_BASE_URL") not in (None, "", options.base_url):
        del values["api_key_env"]
    try:
        return validate({name: value for name, (_, value) in values.items() if value})
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{values[str(fault['loc'][0])][0]}: {describe(fault)}") from None


def merge(under: Config, over: Config) -> Config:
    changes = _combined(under, over)
    for table in LISTS_OF_TABLES:
        if table in changes:
            changes[table] = tuple({entry_key(e): e for e in changes[table]}.values())
    if over.base_url not in (None, under.base_url):
        # A key never follows a later layer to another endpoint, nor do facts about the old one.
        stale = OF_ONE_ENDPOINT if under.base_url or under.model else PRIVATE_SETTINGS
        changes |= {name: getattr(over, name) for name in stale}
        if names_its_provider(under.model, under):  # that model would ignore the new base_url
            changes.setdefault("model", None)
    return under.model_copy(update=changes)


def check_flags(options: Options, config: Config) -> None:
    if options.base_url and names_its_provider(config.model, config):
        raise ConfigError(f"{config.model} names a provider of its own. Drop that, or --base-url.")


def names_its_provider(model: str | None, config: Config) -> bool:
    prefix, colon, _ = (model or "").lower().partition(":")
    declared = (table.name.lower() for table in config.provider)
    return bool(colon) and (prefix in PRESETS or prefix in declared)


def _combined(under: Table, over: Table) -> dict[str, Any]:
    """Lists and tables add up; any other value replaces the one beneath it."""
    changes = {}
    for name in over.model_fields_set:
        old, new = getattr(under, name), getattr(over, name)
        if isinstance(new, Table):
            new = old.model_copy(update=_combined(old, new))
        elif isinstance(new, dict):
            new = (old or {}) | new
        elif isinstance(new, tuple):
            new = old + new
        changes[name] = new
    return changes
