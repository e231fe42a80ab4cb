"""All that one entry point leads to. Charts and remote sources cost a fetch, so each waits until it is asked for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct

from gitops import marks
from gitops.apps.part import Part
from gitops.apps.placement import Placement
from gitops.apps.spec import App, read_declared
from gitops.errors import Problem, SourceError
from gitops.foreign.argo import Argo
from gitops.foreign.flux import Flux
from gitops.foreign.generators import Generators
from gitops.foreign.homeland import plain_path
from gitops.foreign.steps import (
    APPLICATION,
    APPLICATION_SET,
    POINTERS,
    SOURCES,
    Step,
    Unfollowable,
    label_of,
    section,
)
from gitops.foreign.territory import Territory
from gitops.masking import masked
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Location, Manifest, ObjectId, encode
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.resolve import resolve
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_manifests
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetching import fetch
from gitops.sources.render.reading import Inputs, inputs_of
from gitops.sources.render.sealed import stand_in
from gitops.sources.scan import Unit
from gitops.sources.tree import Tree
from gitops.structs import replace

_PASSES, _DEEPEST = 4, 20


class Leg(Struct):
    key: InstanceKey  # Its cluster is its destination.
    id: ObjectId  # Of the pointer.
    document: Document
    parent: Leg | None
    step: Step | None = None
    app: App | None = None
    part: Part | None = None  # None until it is rendered, and if it cannot be.
    trouble: str = ""
    unknown: list[str] = []  # The sources of its variables that are not in Git.
    files: set[str] = set()
    fingerprint: str = ""  # Of all that it would be rendered from.

    @property
    def lineage(self) -> list[Leg]:
        return [*(self.parent.lineage if self.parent else ()), self]


class Trail:
    def __init__(self, territory: Territory, top: Sequence[Document], start: str | None) -> None:
        """`start` is the folder that `top` was rendered from, if any."""
        self.territory, self.top, self._start, project = territory, list(top), start, territory.project
        self._reader = project.reader(builtin_kinds(), None)
        self._sources: dict[ObjectId, Manifest] = {}
        self.legs: dict[InstanceKey, Leg] = {}
        self._asked: set[InstanceKey] = set()
        self._walk()

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(leg.files for leg in self.legs.values()))

    def render(self, keys: Iterable[InstanceKey]) -> bool:
        """True if any had been waiting."""
        if new := {key for key in keys if key in self.legs and not (self.legs[key].part or self.legs[key].trouble)}:
            self._asked |= new
            self._walk()
        return bool(new)

    def _walk(self) -> None:
        """A source or a ConfigMap may come from a Kustomization that is met later, or from the one that needs it."""
        lookup = self._reader.lookup
        for _ in range(_PASSES):
            self._read: dict[ObjectId, Manifest | None] = {}
            self.legs, pending = {}, self._pointers(self.top, self.territory.project.namespace, None)
            for id, document, parent in pending:
                for leg in self._legs(id, document, parent):
                    if self.legs.setdefault(leg.key, leg) is leg:
                        self._prepare(leg)
                        pending += (
                            self._pointers(leg.part.contents.documents, leg.part.namespace, leg) if leg.part else ()
                        )
            if all((self._sources.get(id) or lookup.in_git.get(id)) == found for id, found in self._read.items()):
                return

    def _pointers(
        self, documents: Sequence[Document], namespace: str, parent: Leg | None
    ) -> list[tuple[ObjectId, Document, Leg | None]]:
        self._reader.lookup.learn(documents, namespace)
        ids = (
            (id._replace(namespace=id.namespace or namespace), one)
            for one in documents
            for id in [ObjectId.of(one.manifest)]
        )
        found = [(id, one, parent) for id, one in ids if id.group == SOURCES or id.group_kind in POINTERS]
        self._sources |= {id: one.manifest for id, one, _ in found if id.group == SOURCES}
        return [row for row in found if row[0].group != SOURCES]

    def _legs(self, id: ObjectId, document: Document, parent: Leg | None) -> Iterator[Leg]:
        name, here = f"{id.kind}/{id.namespace}/{id.name}", parent.key.cluster if parent else ""
        leg = Leg(InstanceKey(name, here), id, document, parent, fingerprint=key_of(document.manifest))
        if any(one.id == id for one in leg.lineage[:-1]):
            return
        try:
            if len(leg.lineage) > _DEEPEST:
                raise Unfollowable(f"it is nested more than {_DEEPEST} deep")
            if id.group_kind == APPLICATION_SET:
                yield self._generated(leg)
                return
            steps = self._steps(leg, document.manifest)
            has_secrets = marks.annotation(document.manifest, marks.HIDDEN)
            doubles = self._steps(leg, masked(document.manifest, stand_in)) if has_secrets else steps
            for number, (step, double) in enumerate(zip(steps, doubles, strict=True)):
                key = InstanceKey(f"{name}#{number + 1}" if number else name, step.destination or here)
                app = self._app(step, leg)
                app = replace(app, double=self._app(double, leg)) if has_secrets else app
                if not (id.name == "flux-system" and self._folder(app) == self._start and parent is None):
                    yield replace(leg, key=key, step=step, app=app, files=set(leg.files))
        except SourceError as error:
            yield replace(leg, trouble=str(error))

    def _steps(self, leg: Leg, manifest: Manifest) -> list[Step]:
        if leg.id.group_kind == APPLICATION:
            return Argo(self.territory.homeland, self._open, partial(self._note, leg)).steps(leg.id, manifest)
        return Flux(self.territory.homeland, self._find).steps(leg.id, manifest)

    def _generated(self, leg: Leg) -> Leg:
        manifest, location = leg.document
        generators = Generators(
            self._open, partial(self._note, leg), section(manifest, "spec").get("goTemplate") is True
        )
        if marks.annotation(manifest, marks.HIDDEN):
            raise Unfollowable("it holds secret values, which could end up anywhere in what it makes")
        made = read_manifests(location.file, encode(list(generators.applications(manifest, leg.id.namespace))))
        if made.problems:
            raise Unfollowable(f"as generated, {made.problems[0].message}")
        contents = FileContents([Document(one.manifest, location) for one in made.documents])
        return replace(
            leg, part=Part(Placement(leg.key, App(label_of(leg.id.name), location)), leg.id.namespace, contents)
        )

    def _app(self, step: Step, leg: Leg) -> App:
        """Credentials are in the cluster, and what is suspended is still worth seeing."""
        spec = {key: value for key, value in step.spec.items() if key != "suspend"}
        spec["source"] = {key: value for key, value in spec["source"].items() if key != "secretRef"}
        manifest = {
            "apiVersion": OUR_API_VERSION,
            "kind": "App",
            "metadata": {"name": label_of(leg.id.name)},
            "spec": spec,
        }
        if not isinstance(app := read_declared(Document(manifest, leg.document.location), may_be_unfilled=False), App):
            raise Unfollowable(str(app[0].message) if isinstance(app, list) else "it is no App")
        return app

    def _prepare(self, leg: Leg) -> None:
        if (app := leg.app) is None:
            return
        read = {one: self._find(one.id("")) for one in app.objects_read}
        lacking = [one for one, found in read.items() if found is None and not one.is_optional]
        if app.post_build and lacking:
            leg.unknown = [str(one.id("")) for one in lacking]
            sources = tuple(one for one in app.post_build.substitute_from if one not in lacking)
            leg.app = app = replace(
                app, post_build=app.post_build._replace(substitute_from=sources, keeps_unknown=True)
            )
        chart, paths = self._chart(app), self._value_files(app)
        leg.files |= {*chart.paths, *paths} if chart else paths
        leg.fingerprint = key_of(
            repr(replace(app, location=Location(""), double=None)),
            list(read.values()),
            chart and chart.digest,
            [self.territory.read(one) for one in sorted(paths)],
        )
        is_dear = app.source.remote is not None or (chart is not None and not chart.may_point)
        if not is_dear or leg.key in self._asked:
            part = self._reader.read(Placement(leg.key, app))
            problems = [
                *part.contents.problems,
                *resolve(
                    part.contents.documents,
                    builtin_kinds().with_crds(one.manifest for one in part.contents.documents),
                    part.namespace,
                )[1],
            ]
            leg.files |= part.files
            leg.part, leg.trouble = (
                (None, _said(problems[0], leg)) if problems else (replace(part, installation=None), "")
            )

    def _folder(self, app: App) -> str | None:
        return (
            None
            if app.source.folder is None
            else plain_path(posixpath.join(self.territory.project.source.root, app.source.path))
        )

    def _chart(self, app: App) -> Inputs | None:
        folder = self._folder(app)
        if (
            folder is None
            or app.kustomize is not None
            or not self.territory.homeland.has(file := posixpath.join(folder, "Chart.yaml"))
        ):
            return None
        return self._reader.workshop.memo.once(
            ("inputs", id(self.territory), file), lambda: inputs_of(self._reader.lookup.tree, Unit("chart", file, file))
        )

    def _value_files(self, app: App) -> set[str]:
        bases = {"file": self.territory.project.source.root, "sourceFile": self._folder(app)}
        return {
            plain_path(posixpath.join(base, one.name))
            for one in app.values_from
            if (base := bases.get(one.kind)) is not None
        }

    def _find(self, id: ObjectId) -> Manifest | None:
        found = self._sources.get(id) or self._reader.lookup.in_git.get(id)
        self._read.setdefault(id, found)
        return found or (self._anywhere(id) if id.group == SOURCES else None)

    def _anywhere(self, id: ObjectId) -> Manifest | None:
        """A source that this entry point does not deploy will do, if the repository has just one of that name."""
        alike = [
            one
            for one in self.territory.homeland.raw
            if (one["kind"], one["metadata"].get("name")) == (id.kind, id.name)
            and one["metadata"].get("namespace") in (None, id.namespace)
        ]
        return alike[0] if len({key_of(one.get("spec")) for one in alike}) == 1 else None

    def _open(self, url: object, revision: object) -> Tree:
        homeland, ref = self.territory.homeland, "" if revision in (None, "HEAD") else str(revision)
        if homeland.is_own(url) and not homeland.is_pinned(ref):
            return homeland.source.tree
        return fetch(Remote("git", str(url), ref), self._reader.workshop).tree

    def _note(self, leg: Leg, tree: Tree, path: str) -> None:
        leg.files.update([path] if tree is self._reader.lookup.tree else [])


def _said(problem: Problem, leg: Leg) -> str:
    place = f"{problem.location}: " if problem.location not in (None, leg.document.location) else ""
    return place + problem.message.removeprefix(f"{leg.key.title}: ")
