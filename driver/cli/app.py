"""The list of commands, and how each kind of failure ends the process."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

import armlet
from armlet.cli.bench import bench
from armlet.cli.compile import compile
from armlet.cli.display import note
from armlet.cli.inspect import inspect
from armlet.cli.run import run
from armlet.cli.targets import targets

app = typer.Typer(
    help="Compile neural networks into fast Arm libraries that need no runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Usage errors quote what the user typed, which must not be read as markup.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (compile, run, inspect, bench, targets):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"armlet {armlet.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def launch() -> None:
    """Run the command in `sys.argv`, and exit. Typer sees to wrong usage and closed pipes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    try:
        app(prog_name="armlet")
    except armlet.ArmletError as error:
        note(f"error: {error}", style="red")
        sys.exit(1)
