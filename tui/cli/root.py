"""`koda`: the console, `-p`, and the way to the subcommands."""

import math
import os
import select
import sys
from contextlib import closing, suppress
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Any

import click

from tui import __version__
from tui.cli import SUBCOMMANDS
from tui.cli.shared import in_project, model_flags, say
from tui.runtime.protocol.options import LAST_SESSION, PICK_SESSION, Options
from tui.runtime.util.errors import ConfigError, explain
from tui.terminal.early_input import LINE

MAX_PIPED_BYTES = 10 * 2**20
PIPE_WAIT_S = 3


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        command: click.Command = getattr(
            import_module(SUBCOMMANDS[cmd_name]), cmd_name + "_" * iskeyword(cmd_name)
        )
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A word that names no subcommand starts the first prompt, and flags may follow it."""
        words = self.make_parser(ctx).parse_args([*args])[1]
        if not words or words[0] in SUBCOMMANDS or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if near := get_close_matches(words[0].lower(), SUBCOMMANDS, 1, 0.75):
            ctx.fail(f"No such command {words[0]!r}. Did you mean {near[0]}? Quote a whole prompt.")
        ctx.allow_interspersed_args = True
        ctx.meta["first_prompt"] = " ".join(click.Command.parse_args(self, ctx, args))
        ctx.args = []
        return []


@click.group(
    "koda",
    cls=Root,
    subcommand_metavar="[PROMPT | COMMAND [ARGS]...]",
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@model_flags
@click.option("--plan", is_flag=True, help="Start in plan mode, which changes nothing.")
@click.option("--auto", is_flag=True, help="Start in auto mode: what undo covers runs unasked.")
@click.option("--agent", metavar="NAME", help="Run as this role.")
@click.option("--task", metavar="NAME", help="Work in a side copy, which is made if it is new.")
@click.option("-c", "--continue", "carry_on", is_flag=True, help="Resume the last session here.")
@click.option(
    "--resume", metavar="[ID]", is_flag=False, flag_value=PICK_SESSION, help="Resume a session."
)
@click.option("-p", "--prompt", help="Answer this without the console. Piped input is added.")
@click.option("--json", "as_json", is_flag=True, help="With -p: print events, one a line.")
@click.option(
    "--output-schema",
    "schema_file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="With -p: the answer is JSON that fits this JSON Schema.",
)
@click.option("--max-steps", metavar="N", type=click.IntRange(1), help="Stop a turn after N steps.")
@click.option(
    "--max-cost",
    metavar="USD",
    type=click.FloatRange(0, min_open=True),
    help="Stop a turn once it has cost this much.",
)
@click.option("--yes", is_flag=True, help="Approve changes inside the sandbox and the grants.")
@click.option("--no-sandbox", is_flag=True, help="Run commands unconfined, as in a container.")
@click.option(
    "--record",
    metavar="FILE.cast",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Record the console as an asciicast.",
)
@click.version_option(__version__, message="koda %(version)s")
@in_project
def root(
    options: Options,
    prompt: str | None,
    as_json: bool,
    carry_on: bool,
    schema_file: Path | None,
    **flags: Any,
) -> int:
    """A coding agent that can do exactly what you granted."""
    context = click.get_current_context()
    if carry_on and flags["resume"]:
        raise click.UsageError("Give -c or --resume, not both.")
    if flags["plan"] and flags["auto"]:
        raise click.UsageError("Give --plan or --auto, not both.")
    if carry_on:
        flags["resume"] = LAST_SESSION
    context.obj = options = replace(options, prompt=context.meta.get("first_prompt", ""), **flags)
    if math.isnan(options.max_cost or 0):
        raise click.UsageError("--max-cost takes a number of dollars.")
    if schema_file and prompt is None:
        raise click.UsageError("--output-schema goes with -p.")
    if context.invoked_subcommand:
        if prompt is not None or as_json:
            raise click.UsageError("-p and its --json don't go before a subcommand.")
        if options.task is not None:
            raise click.UsageError("--task doesn't go before a subcommand. See koda task --help.")
        return 0
    if prompt is not None:
        return _headless(options, prompt, as_json, schema_file)
    if as_json:
        raise click.UsageError("--json goes with -p.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ConfigError('The console needs a terminal. From a script, use koda -p "your prompt".')
    from tui.console import run_console

    return run_console(options)


def _headless(options: Options, prompt: str, as_json: bool, schema_file: Path | None) -> int:
    if options.resume == PICK_SESSION or options.record:
        raise click.UsageError("With -p, --resume needs an ID, and there is no screen to --record.")
    if options.prompt not in ("", "-"):
        raise click.UsageError(f"{options.prompt!r} is left over. Put the whole prompt in quotes.")
    piped = _piped_input(is_optional=bool(prompt.strip()) and not options.prompt)
    text = "\n\n".join(part for part in (prompt, piped) if part.strip())
    if not text:
        raise click.UsageError("The prompt is empty. Give it after -p, or pipe it in.")
    import anyio

    from tui.api import read_output_schema
    from tui.cli.headless import run_prompt

    schema = read_output_schema(schema_file) if schema_file else None
    options = replace(options, attended=False, output_schema=schema)
    return anyio.run(run_prompt, options, text, as_json, prompt)


def _piped_input(*, is_optional: bool) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], PIPE_WAIT_S)[0]:
        if is_optional and not _has_a_writer_in_the_pipeline():
            waited = f"Nothing was piped in within {PIPE_WAIT_S} s, so the prompt goes alone."
            say(f"{waited} To wait for input, end the command with -.", err=True)
            return ""
        say("Waiting for piped input. If there is none, add </dev/null.", err=True)
    data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise ConfigError("The piped input is over 10 MiB. Save it to a file, and name the file.")
    return data.decode("utf-8-sig", errors="replace")


def _has_a_writer_in_the_pipeline() -> bool:
    """Whether stdin is another program's stdout, as in `slow-tests | koda -p "why?"`.

    That input is worth waiting for, unlike a pipe that koda's caller has merely left open. Only
    Linux shows who holds a pipe.
    """
    for output in Path("/proc").glob("[0-9]*/fd/1"):
        with suppress(OSError):
            if os.path.samestat(output.stat(), os.fstat(0)):
                return True
    return False


def run(arguments: list[str]) -> int:
    """Exit status: 0 done, 1 the run failed, 2 usage or configuration, 130 interrupted."""
    try:
        with closing(LINE):  # It closes first, or its screen would erase any message.
            return root.main(arguments, "koda", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        say(f"koda: {explain(error)}", err=True)
        return 2 if isinstance(error, ConfigError) else 1
