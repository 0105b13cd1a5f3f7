"""Reads one configuration file, and says exactly where it is wrong."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tui.runtime.config.models import Config, Settings, entry_key, fold_key
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import shorten_home

MAX_CONFIG_BYTES = 2**20
MAX_FAULTS_SHOWN = 5
LISTS_OF_TABLES = ("provider", "tools", "mcp_server", "grant")
Fault = tuple[Sequence[str | int], str]  # where, and what

_PLAIN_WORDS = {
    "tuple_type": "should be a list, in [square brackets]",
    "string_type": 'should be text, in "quotes"',
    "model_type": "should be a table",
    "finite_number": "should be a number",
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


def validate(values: dict[str, Any]) -> Config:
    """Raises ValidationError. A file with no tables skips the slow building of their validators."""
    if not values.keys() <= Settings.model_fields.keys():
        return Config.model_validate(values)
    plain = Settings.model_validate(values) if values else None
    return Config.model_construct(**{name: getattr(plain, name) for name in values})


def parse(path: Path, data: bytes | None) -> Config:
    if not data:
        return validate({})
    text = decode(path, data)
    try:
        values = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{shorten_home(path)}: its values are nested too deeply.") from None
    except ValueError as error:  # a number with thousands of digits is no TOMLDecodeError
        hint = _lookalike(text, str(error))
        raise ConfigError(f"{shorten_home(path)}: not valid TOML: {error}.{hint}") from None
    try:
        config = validate(values)
        faults = _repeats(config)
    except ValidationError as error:
        # A misspelt field is also a missing one; the misspelling is reported first.
        found = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        faults = [(fault["loc"], describe(fault)) for fault in found[:MAX_FAULTS_SHOWN]]
    if faults:
        lines = (_point_at(path, text, values, fault) for fault in faults[:MAX_FAULTS_SHOWN])
        raise ConfigError("\n".join(lines))
    return config


def loosely(data: bytes | None) -> dict[str, Any]:
    """The values of a file that may be wrong, with two levels of keys folded. Never raises."""
    if not data:
        return {}

    def folded(table: Any) -> Any:
        return {fold_key(k): v for k, v in table.items()} if isinstance(table, dict) else table

    try:
        values = tomllib.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return {}
    return {key: folded(value) for key, value in folded(values).items()}


def _lookalike(text: str, complaint: str) -> str:
    """Names a character at the error that only looks like a space or a quote, as pasted ones do."""
    if place := re.search(r"line (\d+), column (\d+)\)$", complaint):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f" Retype the {unicodedata.name(found, 'character').lower()} there."
    return ""


def describe(fault: Mapping[str, Any]) -> str:
    *parents, field = fault["loc"] or ("",)
    match fault["type"]:
        case "extra_forbidden":
            if parents and field in Settings.model_fields:
                return "this is a top-level setting. Move it above the first [table]."
            fields = _fields_at(parents)
            transposed = [name for name in fields if sorted(name) == sorted(field)]
            if nearest := transposed or get_close_matches(field, fields, 1, 0.5):
                return f"no such field. Did you mean {nearest[0]}?"
            return f"no such field. The fields here are {', '.join(fields)}."
        case "too_long":
            return f"there are over {fault['ctx']['max_length']:,} {field}. Remove some."
        case "missing":
            return "this field is required. Add it."
        case "tuple_type" if not parents:
            return f"write it as [[{field}]], with double brackets."
    message = _PLAIN_WORDS.get(fault["type"]) or str(fault["msg"]).removeprefix("Value error, ")
    return message.removeprefix("Input ").rstrip(".") + "."


def _fields_at(location: Sequence[str | int]) -> list[str]:
    model: type[BaseModel] = Config
    for part in location:
        if field := model.model_fields.get(str(part)):
            kinds = (field.annotation, *get_args(field.annotation))
            tables = (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel))
            model = next(tables, model)
    return list(model.model_fields)


def _repeats(config: Config) -> list[Fault]:
    faults: list[Fault] = []
    for table in LISTS_OF_TABLES:
        seen = set()
        for index, entry in enumerate(getattr(config, table)):
            if (key := entry_key(entry)) in seen:
                faults.append(((table, index), f"{key} is declared twice. Rename or remove one."))
            seen.add(key)
    return faults


def _point_at(path: Path, text: str, values: dict[str, Any], fault: Fault) -> str:
    from tui.runtime.config.toml_edit import line_of

    location, message = fault
    node: Any = values
    names: list[str] = []
    for part in location:
        if isinstance(part, str):
            names += [one_line(part, 64)] if part != "[key]" else []
            folded = {fold_key(k): v for k, v in node.items()} if isinstance(node, dict) else {}
            node = folded.get(fold_key(part))
        elif isinstance(node, list) and isinstance(node := node[part], dict) and "name" in node:
            names[-1] += f"[{one_line(str(node['name']), 64)}]"
    line = line_of(text, location, node)
    return f"{shorten_home(path)}:{line}: {'.'.join(names) or 'file'}: {message}"
