"""Reads `gitops.yaml`. See docs/configuration.md."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import field
from msgspec.structs import force_setattr

from gitops.apps import schema
from gitops.apps.policy_spec import IgnoreSpec, read_id_glob, read_prune
from gitops.apps.rollout_spec import ApprovalMode, OnFailure, WindowSpec
from gitops.apps.schema import Checked, DnsLabel, Duration, Glob, Labels, RelativePath, Spec, Text
from gitops.core import fieldpath
from gitops.core.fieldpath import Steps
from gitops.core.structs import replace
from gitops.errors import InputError, Problem, SourceError
from gitops.model import Location
from gitops.project.health_rules import HealthSettings, cel_rules, lua_rules
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.health.verdict import UserRule
from gitops.reconcile.sync_policy import OnRemove, Prune
from gitops.sources import settings
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import parse
from gitops.sources.remote.address import read_mirrors
from gitops.sources.scan import CONFIG_NAMES
from gitops.sources.settings import FieldError
from gitops.sources.source import Source, at_commit
from gitops.sources.tree import Entry, follow, relative

_COMMITS_TRIED = 20
# URLs often hold secrets, and nested settings are too long to quote.
_NOT_QUOTED = ("notify", "mirrors", "entryPoints", "argocd", "health", "windows", "rehearsal", "allow")


class Receiver(Spec, frozen=True):
    address: Text = field(name="url")
    format: Literal["json", "slack"] = "json"

    def __post_init__(self) -> None:
        # A variable must be the whole URL. Otherwise a commit could send any variable to a server of its choice.
        if not self.variable and (not re.match(r"https?://", self.address) or "${" in self.address):
            raise FieldError(("url",), "url must be an http or https URL, or ${NAME} for one from the environment")

    @property
    def variable(self) -> str:
        """The environment variable that holds the URL, if any."""
        return self.address.strip("${}") if re.fullmatch(r"\$\{\w+\}|\$\w+", self.address) else ""

    @property
    def url(self) -> str:
        return "" if self.variable else self.address


class EntryPoint(Spec, frozen=True):
    """Where Flux or Argo CD starts to deploy a cluster. The paths are relative to the root."""

    path: RelativePath
    name: Text = ""
    values: tuple[RelativePath, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "name", self.name or self.path or ".")


class ArgoCluster(Spec, frozen=True):
    name: Text
    server: Text
    labels: Labels = {}
    annotations: Labels = {}
    context: Text = ""  # The kubeconfig context that a deploy uses. Its name, by default.


class ArgoSettings(Spec, frozen=True):
    clusters: tuple[ArgoCluster, ...] = ()
    plugins: dict[str, Literal["kustomize", "helm", "directory"]] = {}  # What each plugin's folder is rendered as.


class RehearsalSettings(Spec, frozen=True):
    setup: tuple[RelativePath, ...] = ()
    kube_version: Checked[str, settings.kube_version] = ""


class Config(Spec, frozen=True):
    project: DnsLabel | None = None
    context: Text | None = None
    cluster_id: Text | None = None
    namespace_id: Text | None = None
    state: Text | None = None
    namespace: DnsLabel | None = None
    record_namespace: DnsLabel | None = None
    exclude: tuple[Glob, ...] = ()
    allow_delete: tuple[Checked[str, read_id_glob], ...] = ()
    ignore: tuple[IgnoreSpec, ...] = ()
    prune: Checked[Prune | None, read_prune] = None
    on_remove: OnRemove | None = None
    self_heal: bool | None = None
    replace: Literal["allow", "hold"] | None = None
    wait: bool | None = None
    timeout: Duration | None = None
    notify: tuple[Receiver, ...] = ()
    mirrors: Checked[dict[str, str], read_mirrors] = {}
    entry_point: Text | None = None
    entry_points: Checked[tuple[EntryPoint, ...], _read_entry_points] = ()
    argocd: ArgoSettings = field(default_factory=ArgoSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    on_failure: OnFailure | None = None
    approval: ApprovalMode | None = None
    windows: tuple[WindowSpec, ...] = ()
    commit_status: bool = False
    rehearsal: RehearsalSettings = field(default_factory=RehearsalSettings)

    @property
    def destination(self) -> object:
        return self.project, self.context, self.cluster_id, self.namespace_id, self.state, self.record_namespace

    def under(self, today: Config) -> Config:
        """For an old commit: how it is rendered stays, and the target, consent to deletes and the rest are today's."""
        return replace(today, namespace=self.namespace, exclude=self.exclude, ignore=self.ignore)


def read_config(source: Source) -> Config:
    if source.config_file is None:
        return Config()
    name = source.config_file.rpartition("/")[2]
    try:
        data = source.tree.read(follow(source.tree, source.config_file)[0])
    except SourceError as error:
        raise InputError([Problem(error.reason, str(error), Location(name))]) from None
    return parse_config(name, data)


def read_health_rules(source: Source, config: Config) -> list[UserRule]:
    if source.config_file is None or config.health == HealthSettings():
        return []
    name, (rules, lua) = source.config_file.rpartition("/")[2], (config.health.rules, config.health.lua)
    documents = parse(source.tree.read(follow(source.tree, source.config_file)[0]), every_line=True)[0]
    lines = {steps: line for parsed in documents for steps, line in parsed.lines.items()}
    found = list(cel_rules(rules, name, lines))
    if lua is not None:
        found += lua_rules(
            source.tree, posixpath.join(source.root, lua), lua, Location(name, lines.get(("health", "lua"), 0))
        )
    return found


def contexts_below(source: Source) -> Iterator[tuple[str, str]]:
    """Each folder, up to two levels down, whose own gitops.yaml names a context, with that context."""
    tree, pending = source.tree, [(source.start, 0)] if source.is_on_disk else []
    for folder, depth in pending:
        with suppress(SourceError, InputError):
            entries = tree.entries(folder)
            below = (name for name, entry in sorted(entries.items()) if entry is Entry.FOLDER and name[0] != ".")
            pending += [(posixpath.join(folder, name), depth + 1) for name in below if depth < 2]
            for name in CONFIG_NAMES:
                if entries.get(name) is not Entry.FILE:
                    continue
                if context := parse_config(name, tree.read(posixpath.join(folder, name))).context:
                    yield relative(folder, source.start), context


def last_good_config(source: Source, build: BuildContext) -> Config:
    """A broken gitops.yaml must not break the commands for incidents. An older one's `allowDelete` is ignored."""
    try:
        return read_config(source)
    except InputError as error:
        log = ("--literal-pathspecs", "log", f"-{_COMMITS_TRIED}", "--no-show-signature", "--format=%H")
        commits = source.repository.output(*log, source.commit, "--", source.config_file or "") if source.commit else ""
        for commit in commits.split():
            with suppress(InputError, SourceError):
                if earlier := at_commit(source, commit, build):
                    config = replace(read_config(earlier), allow_delete=())
                    build.log(f"{error.problems[0]}\nGoing by the gitops.yaml of {commit[:7]}.")
                    return config
        raise


def parse_config(name: str, data: bytes) -> Config:
    documents, errors = parse(data, every_line=True)
    mistakes = [(error.line, str(error)) for error in errors]
    documents = [parsed for parsed in documents if parsed.value is not None]
    mistakes += [(parsed.line, "the file may hold only one document") for parsed in documents[1:]]
    values: dict[str, Any] = {}
    for parsed in documents[:1]:
        mistakes += parsed.typos
        mistakes += [*parsed.json_errors, *((line, f"the key {key} is given twice") for line, key in parsed.duplicates)]
        if not isinstance(parsed.value, dict):
            mistakes.append((parsed.line, "the file must be a mapping, such as project: shop"))
            continue
        values, wrong_keys = schema.convert_keys(Config, parsed.value, ())
        mistakes += [(schema.line_of(error, parsed.lines, parsed.line), str(error)) for error in wrong_keys]
        if "context" in values and "state" in values:
            mistakes.append((parsed.lines.get(("state",), parsed.line), "give context or state, not both"))
    if mistakes:
        raise InputError(Problem("InvalidConfig", message, Location(name, line)) for line, message in mistakes)
    config = Config(**values)
    if config.health.lua is None:
        return config
    # A folder that was copied from Argo CD has sample manifests beside its scripts.
    return replace(config, exclude=(*config.exclude, posixpath.join("/", config.health.lua, "**/testdata/")))


def settings_changes(old: Spec, new: Spec, names: Collection[str] = ()) -> list[str]:
    def shown(value: Any) -> str:
        if isinstance(value, IgnoreRule):
            return f"{value.id} ({', '.join(map(fieldpath.show, value.paths))})"
        if isinstance(value, bool):
            return str(value).lower()
        return ", ".join(map(shown, value)) or "(none)" if isinstance(value, tuple) else str(value or "(none)")

    return [
        f"{key} changes" if key in _NOT_QUOTED else f"{key} changes from {shown(before)} to {shown(after)}"
        for key, setting in schema.keys_of(type(new)).items()
        if (not names or setting.name in names)
        and (before := getattr(old, setting.name)) != (after := getattr(new, setting.name))
    ]


def _read_entry_points(value: Any, steps: Steps) -> Any:
    entries = schema.convert(tuple[EntryPoint, ...], value, steps)
    for index, entry in enumerate(entries):
        if any(other.name == entry.name for other in entries[:index]):
            raise FieldError((*steps, index), f"two entry points have the name {entry.name}")
    return entries
