"""The commands and their help. Each imports its work when it runs, so that `--help` and completion are instant."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from gitops.cli import flags, operations
from gitops.version import __version__

_MAIN = ("diff", "apply", "watch", "status", "init")


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = [name for name in self.commands if name not in _MAIN]
        for title, names in (("Commands", _MAIN), ("More commands", sorted(others))):
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str()) for name in names])


@click.group(
    cls=_Group,
    commands=list(operations.COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="gitops %(version)s")
def gitops() -> None:
    """Reconcile Kubernetes manifests from Git, with nothing installed in the cluster.

    SOURCE is a folder, a file or a Git URL, and defaults to the current folder. With no target named, a local state
    file stands in for the cluster.

    \b
    Examples:
      gitops diff ./repo                                  what would change
      gitops apply ./repo                                 try it on a state file
      gitops apply ./repo --context prod --project shop   apply it to a cluster
      gitops watch ./repo --context prod --project shop   and keep it so
    """


@gitops.command(short_help="Show what apply would do.")
@flags.source
@flags.only
@flags.target
@flags.planning
@flags.review
@flags.output("text", "markdown", "json")
def diff(**given: Any) -> None:
    """Show what apply would do. Exits with 0 for no changes, 1 for changes and 2 for an error.

    \b
    Examples:
      gitops diff ./repo
      gitops diff ./repo --context prod --project shop
      gitops diff --base main -o markdown --fail-on delete,DanglingReference
      gitops diff --ref v1.4.0 --path apps/web -o json
    """
    from gitops.cli import commands

    commands.diff(**given)


@gitops.command(short_help="Make the target match the source.")
@flags.source
@flags.only
@flags.target
@flags.planning
@flags.apply_options
@click.option("--plan", type=click.Path(), metavar="FILE", help="Do exactly what diff --out saved, or nothing.")
@flags.output("text", "markdown", "json")
def apply(**given: Any) -> None:
    """Make the target match the source, once and without a prompt.

    Exits with 0 when it does, 1 when something failed, timed out or was held, and 2 when nothing was written because
    of bad input or no connection.

    \b
    Examples:
      gitops apply ./repo
      gitops apply ./repo --context prod --project shop --wait --timeout 10m
      gitops apply ./repo --ref main --allow-delete
    """
    from gitops.cli import commands

    if click.get_current_context().get_parameter_source("source") is ParameterSource.DEFAULT:
        given["source"] = None
    commands.apply(**given)


@gitops.command(short_help="Keep the target matching the source.")
@flags.source
@flags.only
@flags.target
@flags.planning
@flags.apply_options
@flags.watching
@flags.output("text", "json")
def watch(**given: Any) -> None:
    """Apply each new commit, and undo drift as it happens, until stopped.

    It follows the branch that is checked out, or --ref. In a folder that Git does not track, it follows the files.

    \b
    Examples:
      gitops watch ./repo
      gitops watch ./repo --worktree --context dev --project shop
      gitops watch https://git.example.com/shop.git --cluster --project shop --listen 8080
    """
    from gitops.cli import watch_command

    watch_command.watch(**given)


@gitops.command(short_help="Print the desired objects.")
@flags.source
@flags.only
@flags.target
@flags.output("text", "yaml", "json")
def render(**given: Any) -> None:
    """Print the desired objects in apply order, with Secrets masked.

    \b
    Examples:
      gitops render ./repo
      gitops render ./repo --ref main -o json
    """
    from gitops.cli import commands

    commands.render(**given)


@gitops.command(short_help="Delete what the project has applied.")
@flags.source
@flags.only
@flags.target
@flags.consent
@flags.apply_options
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. It asks only on a terminal, and for a cluster.")
@flags.output("text", "markdown", "json")
def destroy(**given: Any) -> None:
    """Delete what the project has applied, in reverse order.

    Namespaces, CRDs and volumes stay unless you consent. The exit codes are those of apply.

    \b
    Examples:
      gitops destroy ./repo
      gitops destroy ./repo --context staging --project shop --allow-delete
    """
    from gitops.cli import commands

    commands.destroy(**given)


@gitops.command(short_help="Write a gitops.yaml.")
@flags.source
@flags.target
@click.option("--from", "origin", type=click.Choice(["flux", "argocd"]), help="Write Apps for its objects too.")
def init(**given: Any) -> None:
    """Write a gitops.yaml that remembers the flags given here. An existing one is never overwritten.

    \b
    Examples:
      gitops init ./repo
      gitops init ./repo --project shop --context prod -n shop
      gitops init ./repo --from flux
    """
    from gitops.cli.init import init

    init(**given)


@gitops.command(short_help="Post a diff on a pull request.")
@click.argument("file", type=click.File("rb"))
@click.option("--key", default="", metavar="TEXT", help="Tells this comment from those of other jobs.")
def comment(**given: Any) -> None:
    """Keep one comment up to date on the pull request that this CI job is for.

    It needs GITHUB_TOKEN on GitHub Actions, and GITLAB_TOKEN on GitLab CI.

    \b
    Examples:
      gitops diff --base main --exit-zero -o markdown | gitops comment -
      gitops comment diff.md --key staging
    """
    from gitops.cli import commands

    commands.comment(**given)


@gitops.command(short_help="Print a shell completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell.

    \b
    Examples:
      eval "$(gitops completion bash)"     in ~/.bashrc
      eval "$(gitops completion zsh)"      in ~/.zshrc
      gitops completion fish | source      in ~/.config/fish/config.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    script = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    click.echo(script(gitops, {}, "gitops", "_GITOPS_COMPLETE").source())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Manifests hold no cycles, and by default the collector walks them all again and again as they pile up.
    gc.set_threshold(10_000_000, 100, 100)
    # A thread that reads from the server gives up the interpreter for every 16 kB, and has to get it back soon.
    sys.setswitchinterval(0.0005)
    endings: list[SystemExit] = []
    atexit.register(_leave, endings)
    try:
        gitops(prog_name="gitops")
    except SystemExit as ending:
        endings.append(ending)
        # A thread that is still looking at a cluster, as the page's may be, is refused workers from now on.
        threading.excepthook = lambda _: None
        raise


def _leave(endings: list[SystemExit]) -> None:
    """The last of the exit handlers. It spares freeing each object, which the exception has kept alive until now."""
    with suppress(OSError, ValueError):
        if endings and isinstance(code := endings[0].code, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
