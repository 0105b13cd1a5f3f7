"""Reads one configuration file, and says exactly where it is wrong."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tui.runtime.config.models import Config, entry_key, fold_key
from tui.runtime.errors import ConfigError
from tui.runtime.workspace import shorten_home

MAX_CONFIG_BYTES = 2**20
MAX_FAULTS_SHOWN = 5
LISTS_OF_TABLES = ("provider", "tools", "mcp_server", "grant")
Location = Sequence[str | int]

_PLAIN_WORDS = {
    "tuple_type": "should be a list, in [square brackets]",
    "string_type": 'should be text, in "quotes"',
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
}


def read(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Can't read {shorten_home(path)}: {error.strerror}.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{shorten_home(path)} is over the limit of 1 MiB. Make it smaller.")
    return data


def decode(path: Path, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{shorten_home(path)}:{line}: not UTF-8. Save it as UTF-8.") from None


def parse(path: Path, data: bytes) -> Config:
    text = decode(path, data)
    try:
        config = Config.model_validate(tomllib.loads(text))
        faults = _repeats(config)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{shorten_home(path)}: not valid TOML: {error}.") from None
    except RecursionError:
        raise ConfigError(f"{shorten_home(path)}: its values are nested too deeply.") from None
    except ValidationError as error:
        # A misspelt field is also a missing one; the misspelling is the better thing to hear.
        found = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        faults = [(fault["loc"], describe(fault)) for fault in found]
    if faults:
        lines = (_point_at(path, text, *fault) for fault in faults[:MAX_FAULTS_SHOWN])
        raise ConfigError("\n".join(lines))
    return config


def describe(fault: Mapping[str, Any]) -> str:
    *parents, field = fault["loc"] or ("",)
    match fault["type"]:
        case "extra_forbidden":
            fields = _fields_at(parents)
            if nearest := difflib.get_close_matches(field, fields, 1, 0.5):
                return f"no such field. Did you mean {nearest[0]}?"
            return f"no such field. The fields here are {', '.join(fields)}."
        case "missing":
            return "this field is required. Add it."
        case "tuple_type" if not parents:
            return f"write it as [[{field}]], with double brackets."
    message = _PLAIN_WORDS.get(fault["type"]) or str(fault["msg"]).removeprefix("Value error, ")
    return message.removeprefix("Input ").rstrip(".") + "."


def _fields_at(location: Location) -> list[str]:
    model: type[BaseModel] = Config
    for part in location:
        if field := model.model_fields.get(str(part)):
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel))
    return list(model.model_fields)


def _repeats(config: Config) -> list[tuple[Location, str]]:
    faults: list[tuple[Location, str]] = []
    for table in LISTS_OF_TABLES:
        seen = set()
        for index, entry in enumerate(getattr(config, table)):
            if (key := entry_key(entry)) in seen:
                faults.append(((table, index), f"{key} is declared twice. Rename or remove one."))
            seen.add(key)
    return faults


def _point_at(path: Path, text: str, location: Location, message: str) -> str:
    """tomllib keeps no positions, so mark the place with tomlkit and see where the mark lands."""
    import tomlkit
    from tomlkit.items import AoT, Table

    mark = "\ue000"
    document = tomlkit.parse(text)
    parent: Any = None
    node: Any = document
    key: Any = None
    names: list[str] = []
    for part in location:
        spellings = {fold_key(k): k for k in node} if isinstance(node, Mapping) else {}
        step = spellings.get(fold_key(part), part) if isinstance(part, str) else part
        names += [part] if isinstance(part, str) else []
        try:
            parent, key, node = node, step, node[step]
        except (LookupError, TypeError):
            break
        if isinstance(part, int) and isinstance(node, Mapping) and "name" in node:
            names[-1] += f"[{node['name']}]"
    while isinstance(node, AoT) or (isinstance(node, Table) and node.is_super_table()):
        key = 0 if isinstance(node, AoT) else next(iter(node))
        parent, node = node, node[key]
    if isinstance(node, Table):
        node.comment(mark)
    elif parent is not None:
        parent[key] = mark
    before, found, _ = document.as_string().partition(mark)
    line = before.count("\n") + 1 if found else 1
    return f"{shorten_home(path)}:{line}: {'.'.join(names) or 'file'}: {message}"
