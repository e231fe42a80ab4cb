"""`gitops.yaml`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct, field

from gitops.apps.selector import read_labels
from gitops.apps.source_spec import relative_path
from gitops.core import fieldpath
from gitops.core.fieldpath import Steps
from gitops.core.structs import replace
from gitops.errors import InputError, Problem, SourceError
from gitops.model import Location, ObjectId
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources import settings
from gitops.sources.build_context import BuildContext
from gitops.sources.mirrors import read_mirrors
from gitops.sources.parse import parse
from gitops.sources.scan import CONFIG_NAMES
from gitops.sources.settings import Fault
from gitops.sources.source import Source, at_commit
from gitops.sources.tree import Entry, follow, relative

_COMMITS_TRIED = 20


class Receiver(NamedTuple):
    url: str
    variable: str  # Of the environment, that holds the URL.
    format: str


class EntryPoint(NamedTuple):
    """Where a cluster that Flux or Argo CD deploys starts. Its paths are relative to the root."""

    name: str
    path: str
    values: tuple[str, ...] = ()


class ArgoCluster(NamedTuple):
    name: str
    server: str
    labels: dict[str, str]
    annotations: dict[str, str]


class ArgoSettings(Struct, frozen=True):
    clusters: tuple[ArgoCluster, ...] = ()
    plugins: dict[str, str] = {}  # By a plugin's name, what its folder is rendered as.


class Config(Struct, frozen=True):
    project: str | None = None
    context: str | None = None
    cluster_id: str | None = None
    state: str | None = None
    namespace: str | None = None
    record_namespace: str | None = None
    exclude: tuple[str, ...] = ()
    allow_delete: tuple[str, ...] = ()
    ignore: tuple[IgnoreRule, ...] = ()
    notify: tuple[Receiver, ...] = ()
    mirrors: dict[str, str] = {}
    entry_points: tuple[EntryPoint, ...] = ()
    argocd: ArgoSettings = field(default_factory=ArgoSettings)

    @property
    def destination(self) -> object:
        return self.project, self.context, self.cluster_id, self.state, self.record_namespace

    def under(self, today: Config) -> Config:
        """For an old commit. The target, consent to deletes and the receivers do not go back with it."""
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


def contexts_below(source: Source) -> Iterator[tuple[str, str]]:
    """Each folder, one or two levels down, whose own gitops.yaml names a context."""
    tree, pending = source.tree, [(source.start, 0)] if source.is_on_disk else []
    for folder, depth in pending:
        with suppress(SourceError, InputError):
            entries = tree.entries(folder)
            below = (name for name, entry in sorted(entries.items()) if entry is Entry.FOLDER and name[0] != ".")
            pending += [(posixpath.join(folder, name), depth + 1) for name in below if depth < 2]
            for name in (config_name for config_name in CONFIG_NAMES if entries.get(config_name) is Entry.FILE):
                if context := parse_config(name, tree.read(posixpath.join(folder, name))).context:
                    yield relative(folder, source.start), context


def last_good_config(source: Source, build: BuildContext) -> Config:
    """A broken gitops.yaml must not take the commands for incidents down with it. An old one gives no consent."""
    try:
        return read_config(source)
    except InputError as error:
        log = (
            "log",
            f"-{_COMMITS_TRIED}",
            "--no-show-signature",
            "--format=%H",
            source.commit,
            "--",
            source.config_file or "",
        )
        for commit in source.repository.output("--literal-pathspecs", *log).split() if source.commit else ():
            with suppress(InputError, SourceError):
                if earlier := at_commit(source, commit, build):
                    config = replace(read_config(earlier), allow_delete=())
                    build.say(f"{error.problems[0]}\nGoing by the gitops.yaml of {commit[:7]}.")
                    return config
        raise


def parse_config(name: str, data: bytes) -> Config:
    documents, errors = parse(data, every_line=True)
    faults = [(error.line, str(error)) for error in errors]
    documents = [parsed for parsed in documents if parsed.value is not None]
    faults += [(parsed.line, "the file may hold only one document") for parsed in documents[1:]]
    values: dict[str, Any] = {}
    for parsed in documents[:1]:
        faults += [*parsed.faults, *((line, f"the key {key} is given twice") for line, key in parsed.duplicates)]
        if not isinstance(parsed.value, dict):
            faults.append((parsed.line, "the file must be a mapping, such as project: shop"))
            continue
        for key, value in parsed.value.items():
            try:
                settings.known(key, _KEYS, ())
                if value is not None:
                    values[_KEYS[key][0]] = _KEYS[key][1](value, (key,))
            except Fault as fault:
                lines = (parsed.lines.get(fault.steps[:length]) for length in range(len(fault.steps), 0, -1))
                faults.append((next(filter(None, lines), parsed.line), str(fault)))
        if "context" in values and "state" in values:
            faults.append((parsed.lines.get(("state",), parsed.line), "give context or state, not both"))
    if faults:
        raise InputError(Problem("InvalidConfig", message, Location(name, line)) for line, message in faults)
    return Config(**values)


def settings_changes(old: Config, new: Config) -> list[str]:
    def shown(value: Any) -> str:
        if isinstance(value, IgnoreRule):
            return f"{value.id} ({', '.join(map(fieldpath.show, value.paths))})"
        return ", ".join(map(shown, value)) or "(none)" if isinstance(value, tuple) else str(value or "(none)")

    # URLs often hold secrets, and nested settings are too long to quote.
    return [
        f"{key} changes"
        if key in ("notify", "mirrors", "entryPoints", "argocd")
        else f"{key} changes from {shown(before)} to {shown(after)}"
        for key, (name, _) in _KEYS.items()
        if (before := getattr(old, name)) != (after := getattr(new, name))
    ]


def _path(value: Any, steps: Steps) -> fieldpath.Pattern:
    try:
        path = fieldpath.parse(settings.text(value, steps))
    except ValueError as error:
        raise Fault(steps, str(error)) from None
    if str(path[0]).startswith("/"):
        raise Fault(steps, f"write this path with dots: {str(value).strip('/').replace('/', '.')}")
    return ("data", *path[1:]) if path[0] == "stringData" else path


def _id_glob(value: Any, steps: Steps) -> str:
    """The short names that `why` takes would match nothing here, and a rule would be silently lost."""
    kind, slash, rest = (glob := settings.text(value, steps)).partition("/")
    if slash and re.fullmatch(r"[A-Za-z]+", kind):
        builtin = [
            ObjectId(*group_kind, "", rest)
            for group_kind in builtin_kinds().known
            if group_kind[1].lower() == kind.lower()
        ]
        if kind[0].islower() or (builtin and all(id.local != glob for id in builtin)):
            example = builtin[0].local if builtin else "Deployment.apps/shop/web"
            raise Fault(steps, f"{glob} matches no object. Write its ID as diff shows it, such as {example}")
    return glob


def _ignore_rule(value: Any, steps: Steps) -> IgnoreRule:
    rule = settings.mapping(value, steps, ("id", "paths"))
    return IgnoreRule(
        _id_glob(rule.get("id"), (*steps, "id")), settings.list_of(_path)(rule.get("paths"), (*steps, "paths"))
    )


def _receiver(value: Any, steps: Steps) -> Receiver:
    receiver = settings.mapping(value, steps, ("url", "format"))
    if receiver.get("format", "json") not in ("json", "slack"):
        raise Fault((*steps, "format"), "format must be json or slack")
    url = settings.text(receiver.get("url"), (*steps, "url"))
    # Only a whole URL, or a commit could have any variable sent to a server of its choice.
    named = re.fullmatch(r"\$\{(\w+)\}|\$(\w+)", url)
    if not named and (not re.match(r"https?://", url) or "${" in url):
        raise Fault((*steps, "url"), "url must be an http or https URL, or ${NAME} for one from the environment")
    return Receiver("" if named else url, (named[1] or named[2]) if named else "", receiver.get("format", "json"))


def _entry_point(value: Any, steps: Steps) -> EntryPoint:
    given = settings.mapping(value, steps, EntryPoint._fields)
    path = relative_path(given.get("path"), (*steps, "path"))
    name = settings.text(given.get("name", path or "."), (*steps, "name"))
    return EntryPoint(name, path, settings.list_of(relative_path)(given.get("values", []), (*steps, "values")))


def _entry_points(value: Any, steps: Steps) -> tuple[EntryPoint, ...]:
    entries = settings.list_of(_entry_point)(value, steps)
    for index, entry in enumerate(entries):
        if any(other.name == entry.name for other in entries[:index]):
            raise Fault((*steps, index), f"two entry points have the name {entry.name}")
    return entries


def _argo_cluster(value: Any, steps: Steps) -> ArgoCluster:
    given = settings.mapping(value, steps, ArgoCluster._fields)
    return ArgoCluster(
        settings.text(given.get("name"), (*steps, "name")),
        settings.text(given.get("server"), (*steps, "server")),
        read_labels(given.get("labels", {}), (*steps, "labels")),
        read_labels(given.get("annotations", {}), (*steps, "annotations")),
    )


def _argocd(value: Any, steps: Steps) -> ArgoSettings:
    given = settings.mapping(value, steps, ("clusters", "plugins"))
    plugins = settings.mapping(given.get("plugins", {}), (*steps, "plugins"))
    for name, renderer in plugins.items():
        if renderer not in ("kustomize", "helm", "directory"):
            raise Fault((*steps, "plugins", name), f"the plugin {name} must be kustomize, helm or directory")
    return ArgoSettings(settings.list_of(_argo_cluster)(given.get("clusters", []), (*steps, "clusters")), plugins)


_KEYS: dict[str, tuple[str, Callable[[Any, Steps], Any]]] = {
    "project": ("project", settings.label),
    "context": ("context", settings.text),
    "clusterId": ("cluster_id", settings.text),
    "state": ("state", settings.text),
    "namespace": ("namespace", settings.label),
    "recordNamespace": ("record_namespace", settings.label),
    "exclude": ("exclude", settings.list_of(settings.glob)),
    "allowDelete": ("allow_delete", settings.list_of(_id_glob)),
    "ignore": ("ignore", settings.list_of(_ignore_rule)),
    "notify": ("notify", settings.list_of(_receiver)),
    "mirrors": ("mirrors", read_mirrors),
    "entryPoints": ("entry_points", _entry_points),
    "argocd": ("argocd", _argocd),
}
