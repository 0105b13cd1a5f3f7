"""The shape of `koda.toml`. The JSON Schema in the docs is generated from these models."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tui.runtime.config import patterns
from tui.runtime.protocol import options
from tui.runtime.protocol.agents import MAIN, Effort, Mode
from tui.runtime.protocol.policy import Policy, split_host

MAX_TIMEOUT_S = 86_400
MAX_CUSTOM_TOOLS = 2_000
BUILT_IN_TOOLS = frozenset(
    {"read_file", "list_dir", "find_files", "search", "write_file", "edit_file", "run_command"}
    | {"job", "delegate", "todo", "ask_user", "skill", "web_search", "web_fetch"}
)


def fold_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _path(value: str) -> str:
    if "\0" in value or not (value == "~" or value.startswith(("/", "~/"))):
        raise ValueError(f"{value!r} is not an absolute path. Start it with / or ~/")
    return value


def _host(value: str) -> str:
    split_host(value)
    return value


def _url(value: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(value)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return value
    shown = value.rpartition("@")[2].partition("?")[0]  # without any password or key
    raise ValueError(f"{shown!r} is not a URL. Write it as http://host:port/path")


def _rule(value: str) -> str:
    patterns.parse(value)
    return value


def _variable(value: str) -> str:
    if not (value.isascii() and value.isidentifier()):  # not repeated, as it may be the key itself
        raise ValueError("should be the name of an environment variable, such as MY_KEY")
    return value


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # which would count as 0 or 1
        raise ValueError("should be a number")
    return value


def _spelt(pattern: str, rule: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} won't do: use {rule}")
        return value

    return check


Trimmed = Annotated[str, BeforeValidator(lambda v: v.strip() if isinstance(v, str) else v)]
AnyCase = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
GrantedPath = Annotated[Trimmed, AfterValidator(_path)]
Host = Annotated[Trimmed, AfterValidator(_host)]
Url = Annotated[Trimmed, AfterValidator(_url)]
Name = Annotated[
    Trimmed, AfterValidator(_spelt(r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, _ or -"))
]
Variable = Annotated[Trimmed, AfterValidator(_variable)]
Header = Annotated[Trimmed, AfterValidator(_spelt(r"[A-Za-z0-9_.-]+", "letters, digits, _ or -"))]
RuleText = Annotated[Trimmed, AfterValidator(_rule)]
Api = Annotated[options.Api, AnyCase]
Seconds = Annotated[float, Field(gt=0, le=MAX_TIMEOUT_S), BeforeValidator(_not_a_switch)]
Tokens = Annotated[int, Field(gt=0), BeforeValidator(_not_a_switch)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_a_switch)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded: dict[str, Any] = {}
        for key, value in table.items():
            if fold_key(key) in folded:
                raise ValueError(f"{fold_key(key)} is set twice, once as {key}. Remove one")
            folded[fold_key(key)] = value
        return folded


class Granting(Table):
    paths: tuple[GrantedPath, ...] = Field((), description="Files and folders it may read.")
    write_paths: tuple[GrantedPath, ...] = Field((), description="Files and folders it may change.")
    network_hosts: tuple[Host, ...] = Field((), description='"host" or "host:port", exactly.')

    @property
    def policy(self) -> Policy:
        def absolute(paths: tuple[str, ...]) -> tuple[Path, ...]:
            return tuple(Path(path).expanduser() for path in paths)

        return Policy(absolute(self.paths), absolute(self.write_paths), self.network_hosts)


class ShellTable(Granting):
    """What `run_command` gets beyond the workspace."""

    timeout_s: Seconds = Field(120, description="For a call that names no timeout.")
    sandbox: bool = Field(True, description="false runs every command outside it, each one asked.")


class CustomTool(Granting):
    """A shell command that the model calls like a built-in tool."""

    name: Name = Field(description="What the model calls.")
    description: Annotated[Trimmed, AfterValidator(_spelt(r"(?s).+", "a sentence or two"))] = Field(
        description="All that the model reads when choosing it."
    )
    args: tuple[Name, ...] = Field((), description="The placeholders' names, in order.")
    command: str = Field(description="The shell command, with {arg} placeholders.")
    mutating: bool | None = Field(None, description="false runs unasked, on a throwaway view.")
    check: bool = Field(False, description="true runs it before a turn that changed files may end.")
    timeout_s: Seconds = Field(120, description="The command is ended after this long.")
    sandbox: bool = Field(True, description="false runs it outside the sandbox.")

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name.lower() in BUILT_IN_TOOLS or name.lower().startswith("mcp__"):
            raise ValueError(f"{name} is taken by koda's own tools. Choose another name")
        return name

    @field_validator("command")
    @classmethod
    def _keeps_values_literal(cls, command: str, info: ValidationInfo) -> str:
        from tui.runtime.bash.template import compile_template

        if "args" in info.data:
            compile_template(command, info.data["args"])
        return command

    @model_validator(mode="after")
    def _check_can_run_unasked(self) -> Self:
        if self.check and (self.mutating is not False or self.args):
            raise ValueError("check = true needs mutating = false and no args. Change one of them")
        return self


class PermissionsTable(Table):
    """Rules such as "run_command(git push *)" and "read_file(data/**)". Deny wins."""

    allow: tuple[RuleText, ...] = Field((), description="What runs without a question.")
    deny: tuple[RuleText, ...] = Field((), description="What is refused, in every mode.")


HookEvent = Literal[
    "SessionStart",
    "SessionEnd",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStop",
    "PreCompact",
    "Notification",
]


class Hook(Granting):
    """A shell command that runs at an event, and speaks Claude Code's hook protocol."""

    event: HookEvent
    matcher: Trimmed = Field("", description="Names joined by |, or a regular expression.")
    condition: RuleText | None = Field(None, description="Run only for calls that fit this rule.")
    command: Annotated[Trimmed, AfterValidator(_spelt(r"[^\x00]+", "a shell command"))]
    timeout_s: Seconds | None = Field(None, description="The default depends on the event.")
    sandbox: bool = Field(True, description="false runs it outside the sandbox.")

    @field_validator("event", mode="before")
    @classmethod
    def _in_any_case(cls, event: object) -> object:
        known = {name.lower(): name for name in get_args(HookEvent)}
        return known.get(re.sub(r"[\s_-]", "", str(event)).lower(), event)

    @field_validator("command", "matcher")
    @classmethod
    def _has_plain_spaces(cls, text: str) -> str:
        if "\N{NO-BREAK SPACE}" in text:
            raise ValueError("holds a no-break space, as text from a web page does. Retype it")
        return text

    @field_validator("matcher")
    @classmethod
    def _compiles(cls, matcher: str) -> str:
        try:
            re.compile("" if matcher == "*" else matcher)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{matcher!r} is not a regular expression: {error}") from None
        return matcher


class OAuthClient(Table):
    """An app that you have registered, for a sign-in that takes no others."""

    issuer: Url = Field(description="Where it is registered. Only this gets the secret.")
    id: Trimmed
    secret: Trimmed = Field("", description="May hold ${VAR} or ${keyring:NAME}.")


class McpServer(Table):
    """An MCP server. It is inert until a grant names it."""

    name: Name
    command: Trimmed | None = Field(None, description="npx, uvx or an absolute path.")
    args: tuple[str, ...] = ()
    env: dict[Variable, str] = Field({}, description="Values may hold ${VAR} or ${keyring:NAME}.")
    url: Url | None = Field(None, description="An HTTP endpoint, in place of a command.")
    headers: dict[str, str] = Field({}, description="Values may hold ${VAR} or ${keyring:NAME}.")
    oauth: bool = Field(False, description="Sign in to the endpoint through the browser.")
    oauth_client: OAuthClient | None = None
    timeout_s: Seconds = Field(120, description="For each call.")
    sandbox: bool = Field(True, description="false starts it outside the sandbox.")

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give it either a command or a url")
        return self


class Grant(Granting):
    """What one agent may do with one MCP server. An empty field grants nothing."""

    server: Name
    agent: Name = Field(MAIN, description='"main", or the name of a role.')
    tools: tuple[str, ...] = Field((), description="The server's tools that the model is offered.")
    read_only: tuple[str, ...] = Field((), description="Those of them that run unasked.")
    prompts: tuple[str, ...] = Field((), description="The server's prompts that you can run.")
    resources: tuple[str, ...] = Field(
        (), description="The URIs that you can attach. One may be a template, or end in *."
    )

    @property
    def is_empty(self) -> bool:
        """Whether it gives no reason to start the server."""
        return not (self.tools or self.prompts or self.resources)


class Server(Table):
    """How to talk to one model server. None of this follows a change of `base_url`."""

    api: Api | None = Field(None, description="Inferred from the host and the model.")
    api_key_env: Variable | None = Field(None, description="The variable that holds the key.")
    api_key_command: Trimmed | None = Field(None, description="A command that prints the key.")
    api_key_header: Header | None = Field(None, description="The header that carries the key.")
    headers: dict[Header, str] | None = Field(
        None, description="Values may hold ${VAR} or ${keyring:NAME}."
    )
    extra_body: dict[str, JsonValue] | None = Field(None, description="Added to every request.")
    context_window: Tokens | None = Field(None, description="For a server that doesn't tell.")


class ProviderTable(Server):
    """A model service with no preset. Choose its models as NAME:MODEL."""

    name: Name
    base_url: Url


class Price(Table):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None


class WebTable(Table):
    searxng_url: Url | None = Field(None, description="Search through this SearXNG instance.")
    network_hosts: tuple[Host, ...] = Field((), description="Hosts that are reached unasked.")


class Settings(Server):
    """The plain values at the top of the file."""

    model: Trimmed | None = Field(None, description="MODEL, PROVIDER:MODEL, local or FILE.gguf.")
    base_url: Url | None = Field(None, description="The address of your own model server.")
    effort: Annotated[Effort, AnyCase] | None = Field(None, description="How hard models think.")
    max_output_tokens: Tokens | None = Field(None, description="The limit on one reply.")
    guided: bool | None = Field(
        None, description="Lead the model through narrow steps. By default, only a small model."
    )
    mode: Annotated[Mode, AnyCase] | None = Field(
        None, description="The mode at the start. Only the user's own file can set it."
    )
    theme: Annotated[str, AnyCase] | None = Field(None, description="A name that /theme lists.")
    notify: Annotated[Literal["bell", "desktop", "off"], AnyCase] = Field(
        "bell", description="How koda calls for you."
    )
    vim: bool = Field(False, description="Vim's keys in the composer.")


class Config(Settings):
    """koda.toml"""

    keys: dict[str, str] = Field({}, description="An action's name, and the keys for it.")
    prices: dict[str, Price] = Field({}, description="By model name.")
    shell: ShellTable = ShellTable.model_construct()
    web: WebTable = WebTable.model_construct()
    permissions: PermissionsTable = PermissionsTable.model_construct()
    hook: tuple[Hook, ...] = ()
    provider: tuple[ProviderTable, ...] = ()
    tools: tuple[CustomTool, ...] = Field((), max_length=MAX_CUSTOM_TOOLS)
    mcp_server: tuple[McpServer, ...] = ()
    grant: tuple[Grant, ...] = ()


def entry_key(entry: ProviderTable | CustomTool | McpServer | Grant) -> str:
    """What two entries of one list must not share."""
    return f"{entry.server} for {entry.agent}" if isinstance(entry, Grant) else entry.name
