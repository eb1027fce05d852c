"""The `tfcap` command: selects a subcommand, parses its flags, and prints errors as messages."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags as absl_flags

from tfcap.errors import UserError, suggest_name
from tfcap.process.global_state import isolate_logging, log_to_stderr
from tfcap.process.signals import handle_stop_signals
from tfcap.workflows.boundary import translate_system_errors

COMMANDS = (
    *("run", "inspect", "prepare", "train", "evaluate", "score", "caption", "export"),
    *("report", "blind", "unblind", "sweep", "rank"),
)
HELP_FLAGS = ("-h", "--help", "-help")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # tfcap owns the process: no traceback for a SIGINT during shutdown.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Captions are in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with log_to_stderr(), isolate_logging(), handle_stop_signals(), translate_system_errors():
            return _run_command(list(sys.argv[1:] if arguments is None else arguments)) or 0
    except BrokenPipeError:  # The reader, such as `head`, has exited.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except UserError as error:
        print(f"tfcap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print("tfcap: Interrupted. The same command resumes from what was saved.", file=sys.stderr)
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)


def load_command(name: str) -> tuple[ModuleType, absl_flags.FlagValues]:
    command, flags = importlib.import_module(f"tfcap.cli.{name}"), absl_flags.FlagValues()
    command.define_flags(flags)
    return command, flags


def _run_command(arguments: list[str]) -> int | None:
    if not arguments or arguments[0] in (*HELP_FLAGS, "help"):
        print(_format_overview())
        return 0
    name = arguments[0]
    if name not in COMMANDS:
        raise UserError(f"There is no command {name}. {suggest_name(name, COMMANDS)}")
    command, flags = load_command(name)
    if any(argument in HELP_FLAGS for argument in arguments):
        print(_format_help(command, flags))
        return 0
    try:
        _, *positional = flags(arguments)
    except absl_flags.UnrecognizedFlagError as error:
        suggestion = suggest_name(f"--{error.flagname}", [f"--{flag}" for flag in flags])
        raise UserError(f"`tfcap {name}` has no flag --{error.flagname}. {suggestion}") from error
    except absl_flags.Error as error:
        raise UserError(f"{error} (see `tfcap {name} --help`)") from error
    except UnicodeDecodeError as error:
        raise UserError("The --flagfile is in another encoding. Save it as UTF-8.") from error
    if positional and not getattr(command, "TAKES_PATHS", False):
        raise UserError(f"`tfcap {name}` takes only flags, not {positional[0]}. See its --help.")
    return command.main(flags, *positional)


def _format_overview() -> str:
    lines = [
        f"  {name:10}{str(load_command(name)[0].__doc__).splitlines()[0]}" for name in COMMANDS
    ]
    return "\n".join(["Usage: tfcap COMMAND [--help] [FLAGS]", "", *lines])


def _format_help(command: ModuleType, flags: absl_flags.FlagValues) -> str:
    lines = [f"  --{name}\n      {flags[name].help}" for name in flags]
    return "\n".join([str(command.__doc__), *lines, "  --flagfile\n      Read flags from a file."])
