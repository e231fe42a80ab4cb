"""Each command's flags and help. Its code is imported only when it runs, so `--help` and completion are instant."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import click

from gitops.cli import flags
from gitops.version import __version__

_MAIN = ("diff", "apply", "watch", "status", "init")


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = [name for name in self.commands if name not in _MAIN]
        for title, names in (("Commands", _MAIN), ("More commands", sorted(others))):
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str()) for name in names])


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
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
      gitops watch ./repo --context prod --project shop   keep applying new commits
    """


def _command(module: str, short_help: str) -> Callable[[Callable[[], None]], click.Command]:
    """Declares a command whose code is the function of the same name in `gitops.cli.MODULE`."""

    def declare(declaration: Callable[[], None]) -> click.Command:
        @wraps(declaration)
        def run(**given: Any) -> None:
            getattr(import_module(f"gitops.cli.{module}"), declaration.__name__)(**given)

        return gitops.command(short_help=short_help)(run)

    return declare


@_command("commands", "Show what apply would do.")
@flags.project
@flags.planning
@flags.as_adopted
@flags.ignore_windows
@flags.review
@flags.output("text", "markdown", "json")
def diff() -> None:
    """Show what apply would do. Exits with 0 for no changes, 1 for changes and 2 for an error.

    \b
    Examples:
      gitops diff ./repo
      gitops diff ./repo --context prod --project shop
      gitops diff --base main -o markdown --fail-on delete,DanglingReference
      gitops diff --base main --rehearse --fail-on Refused
      gitops diff --ref v1.4.0 --path apps/web -o json
    """


@_command("commands", "Make the target match the source.")
@flags.project
@flags.planning
@flags.ignore_windows
@flags.apply_options
@click.option("--plan", type=click.Path(), metavar="FILE", help="Do exactly what diff --out saved, or nothing.")
@flags.output("text", "markdown", "json")
def apply() -> None:
    """Make the target match the source, once and without a prompt.

    Exits with 0 when it does, 1 when something failed, timed out or was held, and 2 when nothing was written because
    of bad input or no connection.

    \b
    Examples:
      gitops apply ./repo
      gitops apply ./repo --context prod --project shop --wait --timeout 10m
      gitops apply ./repo --ref main --allow-delete
    """


@_command("watch_command", "Keep the target matching the source.")
@flags.project
@flags.planning
@flags.apply_options
@flags.watching
@flags.output("text", "json")
def watch() -> None:
    """Apply each new commit, and undo drift as it happens, until stopped.

    It follows the branch that is checked out, or --ref. In a folder that Git does not track, it follows the files.

    \b
    Examples:
      gitops watch ./repo
      gitops watch ./repo --worktree --context dev --project shop
      gitops watch https://git.example.com/shop.git --cluster --project shop --listen 8080
    """


@_command("commands", "Print the desired objects.")
@flags.project
@flags.output("text", "yaml", "json")
def render() -> None:
    """Print the desired objects in apply order, with Secrets masked.

    \b
    Examples:
      gitops render ./repo
      gitops render ./repo --ref main -o json
    """


@_command("commands", "Delete what the project has applied.")
@flags.project
@flags.consent
@flags.apply_options
@click.option("--orphan", is_flag=True, help="Delete no object. Stop managing them, and hand releases to Helm.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. It asks only on a terminal, and for a cluster.")
@flags.output("text", "markdown", "json")
def destroy() -> None:
    """Delete what the project has applied, in reverse order.

    Namespaces, CRDs and volumes stay unless you pass --allow-delete. The exit codes are those of apply.

    \b
    Examples:
      gitops destroy ./repo
      gitops destroy ./repo --context staging --project shop --allow-delete
      gitops destroy ./repo --orphan --only web
    """


@_command("init", "Write a gitops.yaml.")
@flags.source
@flags.target
@click.option(
    "--from", "origin", type=click.Choice(["flux", "argocd"]), help="Also convert that tool's objects to Apps."
)
def init() -> None:
    """Write a gitops.yaml that remembers the flags given here. An existing one is never overwritten.

    \b
    Examples:
      gitops init ./repo
      gitops init ./repo --project shop --context prod -n shop
      gitops init ./repo --from flux
    """


@_command("commands", "Post a diff on a pull request.")
@click.argument("file", type=click.File("rb"))
@click.option("--key", default="", metavar="TEXT", help="Distinguishes this comment from those of other jobs.")
def comment() -> None:
    """Keep one comment up to date on the pull request that this CI job is for.

    It needs GITHUB_TOKEN on GitHub Actions, and GITLAB_TOKEN on GitLab CI.

    \b
    Examples:
      gitops diff --base main --exit-zero -o markdown | gitops comment -
      gitops comment diff.md --key staging
    """


@_command("local_commands", "List or install the programs that gitops runs.")
@click.argument("action", required=False, type=click.Choice(["install"]))
@click.argument("names", nargs=-1, metavar="[PROGRAM]...")
@flags.kube_version
@flags.output("text", "json")
def tools() -> None:
    """List the programs that gitops runs, and where each is found. Or install them from conda-forge.

    With no PROGRAM, it installs helm, kustomize, sops, etcd and kube-apiserver. A program on PATH is still preferred.

    \b
    Examples:
      gitops tools
      gitops tools install
      gitops tools install --kube-version 1.33
      gitops tools install helm kustomize
    """


@_command("local_commands", "Show or clear the cache.")
@click.argument("action", required=False, type=click.Choice(["clear", "trim"]))
@flags.output("text", "json")
def cache() -> None:
    """Show the size of the cache. `clear` empties it, and `trim` cuts it to GITOPS_CACHE_LIMIT (2G) at once.

    Both leave what a running process has used.

    \b
    Examples:
      gitops cache
      gitops cache clear
      GITOPS_CACHE_LIMIT=500M gitops cache trim
    """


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


@_command("status_commands", "Show what is in sync and healthy.")
@flags.project
@flags.as_adopted
@flags.output("text", "json")
def status() -> None:
    """Show each App on each cluster, the unhealthy first, with the cause.

    Exits with 0 when all is in sync and healthy, 1 when it is not, and 2 for an error.

    \b
    Examples:
      gitops status ./repo
      gitops status ./repo --context prod --project shop -o json
    """


@_command("status_commands", "Show owners and dependencies.")
@flags.project
@click.option("--id", "--object", "id", metavar="ID", help="Only this object and its relations.")
@flags.output("tree", "dot", "mermaid", "json")
def graph() -> None:
    """Show the owners and dependencies of each object, with its live children and their health.

    \b
    Examples:
      gitops graph ./repo
      gitops graph ./repo --id deploy/web -o mermaid
      gitops graph ./repo -o dot | dot -Tsvg > graph.svg
    """


@_command("status_commands", "Explain one object.")
@click.argument("id")
@flags.project
@flags.planning
@flags.output("text", "json")
def why() -> None:
    """Show where an object comes from, who owns it, what it needs, and why it waits, is held or stays.

    \b
    Examples:
      gitops why deploy/web ./repo
      gitops why ConfigMap/shop/web@prod-eu ./repo -o json
    """


@_command("status_commands", "List the runs that changed something.")
@flags.project
@flags.output("text", "json")
def history() -> None:
    """List the last 50 runs that changed something.

    \b
    Examples:
      gitops history ./repo
      gitops history ./repo --context prod --project shop -o json
    """


@_command("status_commands", "Apply an earlier commit.")
@click.argument("revision", metavar="REV")
@flags.project
@flags.planning
@flags.apply_options
@flags.output("text", "markdown", "json")
def rollback() -> None:
    """Apply an earlier commit, with the usual guards and the exit codes of apply.

    Each App stays at that commit until a later one changes what it renders. If a watcher is running, it does the work.

    \b
    Examples:
      gitops rollback HEAD~1 ./repo
      gitops rollback 1a2b3c4 ./repo --only web@prod
    """


@_command("status_commands", "Keep a hotfix from being undone.")
@click.argument("id")
@flags.project
@click.option("--reason", default="", metavar="TEXT", help="Shown with the pause.")
@click.option("--for", "seconds", type=flags.Duration(), help="End the pause after this long.")
@flags.output("text", "json")
def pause() -> None:
    """Stop changing an object until it is resumed. ID may also be the name of an App, or of the whole project.

    \b
    Examples:
      gitops pause deploy/web ./repo --reason "rolled back by hand" --for 2h
      gitops pause ingress@prod-eu ./repo
    """


@_command("status_commands", "End a pause.")
@click.argument("id")
@flags.project
@flags.output("text", "json")
def resume() -> None:
    """End the pause of an object, an App or the project.

    \b
    Examples:
      gitops resume deploy/web ./repo
    """


@_command("status_commands", "Let a change that waits for approval go ahead.")
@click.argument("app")
@flags.project
@flags.output("text", "json")
def approve() -> None:
    """Approve exactly what the source now renders for an App, a group or the whole project.

    A later change needs a new approval. With --ref, that commit is deployed even if a newer one waits. For an App
    that was rolled back, this tries the same content again.

    \b
    Examples:
      gitops approve web ./repo
      gitops approve web@prod-eu ./repo --ref 1a2b3c4
    """


@_command("status_commands", "Approve the version that another cluster runs.")
@click.argument("app")
@click.option("--from", "from_cluster", required=True, metavar="CLUSTER", help="Where it is deployed and healthy.")
@click.option("--to", "to_cluster", required=True, metavar="CLUSTER", help="Where it is to be deployed.")
@flags.source
@flags.target
@flags.output("text", "json")
def promote() -> None:
    """Approve for one cluster the commit, and the remote sources, that an App runs on another. Prints the diff.

    \b
    Examples:
      gitops promote web ./repo --from staging --to prod
    """


@_command("status_commands", "List the catalogs' packages.")
@flags.project
@flags.output("text", "json")
def packages() -> None:
    """List what the Catalogs offer, what is installed from them, and what can be upgraded.

    \b
    Examples:
      gitops packages ./repo
      gitops packages ./repo --only @prod-eu -o json
    """


@_command("status_commands", "Give up on a cluster that is gone.")
@click.argument("name")
@flags.source
@flags.target
@flags.output("text", "json")
def forget() -> None:
    """Stop trying to delete Apps that were removed from Git, on a cluster that cannot be reached.

    NAME is a Cluster, an App, APP@CLUSTER or an Asset.

    \b
    Examples:
      gitops forget prod-eu ./repo
      gitops forget ingress@prod-eu ./repo --context admin --project fleet
    """
