"""The commands for a project that is running, and their help."""

from __future__ import annotations

from typing import Any

import click

from gitops.cli import flags


@click.command(short_help="Show what is in sync and healthy.")
@flags.source
@flags.only
@flags.target
@flags.output("text", "json")
def status(**given: Any) -> None:
    """Show each App on each cluster, the unhealthy first, with the cause.

    Exits with 0 when all is in sync and healthy, 1 when it is not, and 2 for an error.

    \b
    Examples:
      gitops status ./repo
      gitops status ./repo --context prod --project shop -o json
    """
    from gitops.cli import status_commands

    status_commands.status(**given)


@click.command(short_help="Show owners and dependencies.")
@flags.source
@flags.only
@flags.target
@click.option("--id", "--object", "id", metavar="ID", help="Only this object and its relations.")
@flags.output("tree", "dot", "mermaid", "json")
def graph(**given: Any) -> None:
    """Show what owns and needs what, with the live children and their health.

    \b
    Examples:
      gitops graph ./repo
      gitops graph ./repo --id deploy/web -o mermaid
      gitops graph ./repo -o dot | dot -Tsvg > graph.svg
    """
    from gitops.cli import status_commands

    status_commands.graph(**given)


@click.command(short_help="Explain one object.")
@click.argument("id")
@flags.source
@flags.only
@flags.target
@flags.planning
@flags.output("text", "json")
def why(**given: Any) -> None:
    """Show where an object comes from, who owns it, what it needs, and why it waits, is held or stays.

    \b
    Examples:
      gitops why deploy/web ./repo
      gitops why ConfigMap/shop/web@prod-eu ./repo -o json
    """
    from gitops.cli import status_commands

    status_commands.why(**given)


@click.command(short_help="List the runs that changed something.")
@flags.source
@flags.only
@flags.target
@flags.output("text", "json")
def history(**given: Any) -> None:
    """List the last 50 runs that changed something.

    \b
    Examples:
      gitops history ./repo
      gitops history ./repo --context prod --project shop -o json
    """
    from gitops.cli import status_commands

    status_commands.history(**given)


@click.command(short_help="Apply an earlier commit.")
@click.argument("revision", metavar="REV")
@flags.source
@flags.only
@flags.target
@flags.planning
@flags.apply_options
@flags.output("text", "markdown", "json")
def rollback(**given: Any) -> None:
    """Apply an earlier commit, with the usual guards and the exit codes of apply.

    A running watcher does it for you, and stays there until a newer commit arrives.

    \b
    Examples:
      gitops rollback HEAD~1 ./repo
      gitops rollback 1a2b3c4 ./repo --allow-delete
    """
    from gitops.cli import status_commands

    status_commands.rollback(**given)


@click.command(short_help="Keep a hotfix from being undone.")
@click.argument("id")
@flags.source
@flags.only
@flags.target
@click.option("--reason", default="", metavar="TEXT", help="Shown wherever the pause is.")
@click.option("--for", "seconds", type=flags.Duration(), help="End it by itself after so long.")
@flags.output("text", "json")
def pause(**given: Any) -> None:
    """Leave an object as it is. ID may also be the name of an App, or of the whole project.

    \b
    Examples:
      gitops pause deploy/web ./repo --reason "rolled back by hand" --for 2h
      gitops pause ingress@prod-eu ./repo
    """
    from gitops.cli import status_commands

    status_commands.pause(**given)


@click.command(short_help="End a pause.")
@click.argument("id")
@flags.source
@flags.only
@flags.target
@flags.output("text", "json")
def resume(**given: Any) -> None:
    """End the pause of an object, an App or the project.

    \b
    Examples:
      gitops resume deploy/web ./repo
    """
    from gitops.cli import status_commands

    status_commands.resume(**given)


@click.command(short_help="List the catalogs' packages.")
@flags.source
@flags.only
@flags.target
@flags.output("text", "json")
def packages(**given: Any) -> None:
    """List what the Catalogs offer, what is installed from them, and what can be upgraded.

    \b
    Examples:
      gitops packages ./repo
      gitops packages ./repo --only @prod-eu -o json
    """
    from gitops.cli import status_commands

    status_commands.packages(**given)


@click.command(short_help="Give up on a cluster that is gone.")
@click.argument("name")
@flags.source
@flags.target
@flags.output("text", "json")
def forget(**given: Any) -> None:
    """Stop trying to delete what has left Git and cannot be reached.

    NAME is a Cluster, an App, APP@CLUSTER or an Asset.

    \b
    Examples:
      gitops forget prod-eu ./repo
      gitops forget ingress@prod-eu ./repo --context admin --project fleet
    """
    from gitops.cli import status_commands

    status_commands.forget(**given)


COMMANDS = (status, graph, why, history, rollback, pause, resume, packages, forget)
