"""The flags that commands share. Each becomes the field of `Options` that has its name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from gitops.sources.settings import FieldError, duration

        try:
            return duration(value, ())
        except FieldError as fault:
            self.fail(f"{fault}.", param, ctx)


def _kube_version(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    from gitops.sources import settings

    try:
        return settings.kube_version(given, ()) if given else None
    except settings.FieldError as fault:
        raise click.BadParameter(f"{fault}.") from None


def _fail_on(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> set[str]:
    from gitops.core.reasons import WARNINGS, Verdict
    from gitops.core.wording import suggestion

    known = {
        name.lower(): name
        for name in (*WARNINGS, "create", "update", "replace", "delete", "run", *Verdict.BROKEN.gates)
    }
    words = ",".join(given).replace(",", " ").split()
    for word in words:
        if word.lower() not in known:
            hint = suggestion(word, known.values()) or f" The reasons are {', '.join(known.values())}."
            raise click.BadParameter(f"{word!r} is not a reason.{hint}")
    return {known[word.lower()] for word in words}


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def output(*formats: str) -> Callable[[F], F]:
    return click.option("-o", "--output", type=click.Choice(formats), default=formats[0], help="The result's format.")


def _shard(context: click.Context, parameter: click.Parameter, given: str) -> tuple[int, int]:
    """A StatefulSet's pod may give its own name for I."""
    match = re.fullmatch(r"(?:[a-z][a-z0-9.-]*-)?(\d{1,6})/(\d{1,6})", given)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter("it must be I/N, with I from 0 to N-1, such as 0/3.")
    return int(match[1]), int(match[2])


def _no_dry_run(context: click.Context, parameter: click.Parameter, given: str | None) -> None:
    if given is not None:
        raise click.UsageError("There is no --dry-run. To see what would change, run: gitops diff")


# Without this, Click would suggest a similar flag, and the corrected command would really write.
dry_run = click.option(
    "--dry-run", is_flag=False, flag_value="", hidden=True, expose_value=False, is_eager=True, callback=_no_dry_run
)

only = click.option(
    "--only", multiple=True, metavar="APP[@CLUSTER]", help="Limit the run to this App, group or cluster."
)

source = _together(
    click.argument("source", default=".", type=click.Path(readable=False)),
    click.option("--ref", metavar="REV", help="Read this commit instead of the files on disk."),
    click.option("--path", metavar="DIR", help="Read this subfolder of SOURCE."),
    click.option("--entry-point", metavar="PATH", help="Deploy from this folder or file, as Flux or Argo CD would."),
    click.option("-n", "--namespace", metavar="NAME", help="The namespace for objects that name none. [default]"),
    click.option("--offline", is_flag=True, help="Use only cached charts and remote sources."),
    click.option("--mirror", multiple=True, metavar="FROM=TO", help="Fetch URLs that start with FROM from TO."),
    click.option("--values", multiple=True, type=click.Path(), metavar="FILE", help="Values for a bare chart."),
    click.option("--release-name", metavar="NAME", help="The release name of a bare chart. [its folder's name]"),
)

target = _together(
    click.option("--state", type=click.Path(readable=False), metavar="FILE", help="Use this state file."),
    click.option("--context", metavar="NAME", help="Use the cluster of this kubeconfig context."),
    click.option("--cluster", is_flag=True, help="Use the current context, or the pod's service account."),
    click.option("--kubeconfig", type=click.Path(readable=False), metavar="FILE", help="Use this kubeconfig alone."),
    click.option("--project", metavar="NAME", help="The owner of these objects. Required for a cluster."),
    click.option("--record-namespace", metavar="NAME", help="Where the inventory is stored. [gitops-system]"),
    click.option("--request-timeout", type=Duration(), default="60s", help="The timeout of one request. [60s]"),
)

project = _together(source, only, target)

consent = _together(
    click.option("--allow-delete", is_flag=True, help="Allow the deletes that a guard would hold."),
    click.option("--allow-older", is_flag=True, help="Allow a commit older than the one applied last."),
    click.option("--adopt", is_flag=True, help="Take over objects of another project or tool."),
)

planning = _together(
    consent,
    click.option(
        "--no-prune", "prune", flag_value=False, default=True, help="Keep objects that were removed from Git."
    ),
    click.option("--create-namespace", is_flag=True, help="Create the namespaces that are missing."),
    click.option("--refresh", is_flag=True, help="Dry-run every object, even those that look unchanged."),
)

as_adopted = click.option("--as-adopted", is_flag=True, help="Compare content only, whichever tool manages it.")
ignore_windows = click.option("--ignore-windows", is_flag=True, help="Deploy outside the windows. This is recorded.")
apply_options = _together(
    dry_run,
    click.option("--wait", is_flag=True, help="Wait until every object is healthy."),
    click.option("--timeout", type=Duration(), help="The timeout of each wait. [5m]"),
    click.option("--self-heal/--no-self-heal", default=None, help="Repair drift, or only report it. [repair]"),
    click.option("--jobs", type=click.IntRange(1, 256), default=32, metavar="N", help="Concurrent requests. [32]"),
)

kube_version = click.option("--kube-version", callback=_kube_version, metavar="1.N", help="The version of Kubernetes.")
review = _together(
    click.option("--base", metavar="REV", help="Compare with the merge base of REV, not with a target."),
    click.option("--staged", is_flag=True, help="Review Git's index, by default against HEAD."),
    click.option("--rehearse", is_flag=True, help="With --base, also try the change on a throwaway API server."),
    kube_version,
    click.option("--timeout", type=Duration(), default="5m", help="The time limit of a rehearsal. [5m]"),
    click.option("--predict", is_flag=True, help="Predict changes locally, without dry runs."),
    click.option("--out", type=click.Path(readable=False), metavar="FILE", help="Save the plan, for apply --plan."),
    click.option("--exit-zero", is_flag=True, help="Exit with 0 when there are changes."),
    click.option(
        "--fail-on",
        multiple=True,
        callback=_fail_on,
        metavar="REASON,...",
        help="Exit with 1 only for these warning reasons, actions or verdicts, such as delete.",
    ),
)

watching = _together(
    click.option("--read-only", is_flag=True, help="Compare as with --as-adopted, and write nothing."),
    click.option("--worktree", is_flag=True, help="Follow the files on disk instead of commits."),
    click.option(
        "--interval", type=Duration(), default="30s", help="The time between polls. Every 20th poll is a resync. [30s]"
    ),
    click.option("--poll", is_flag=True, help="Poll files, where the file system gives no events."),
    click.option("--shard", default="0/1", callback=_shard, metavar="I/N", help="Manage shard I of N of the clusters."),
    click.option("--listen", metavar="[HOST:]PORT", help="Serve the page, probes and webhooks. [on 127.0.0.1]"),
)
