"""A source with its settings: where flags and `gitops.yaml` meet."""

from __future__ import annotations

import gc
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from gitops.errors import InputError, Problem, UsageError
from gitops.model import Instance, InstanceKey, Origin
from gitops.options import Options, StrPath
from gitops.project.config import NAME_RULE, Config, read_config
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph import build_graph
from gitops.reconcile.kinds import Kinds
from gitops.reconcile.resolve import resolve
from gitops.sources.checks import DNS_LABEL
from gitops.sources.scan import Remark, Scan, pinpoint, scan
from gitops.sources.source import Source, open_source


@dataclass(frozen=True)
class Project:
    source: Source
    config: Config
    options: Options
    earlier: Scan | None = None  # Of another revision, whose unchanged files need no parsing.

    @property
    def namespace(self) -> str:
        return self.options.namespace or self.config.namespace or "default"

    @property
    def record_namespace(self) -> str:
        return self.options.record_namespace or self.config.record_namespace or "gitops-system"

    @cached_property
    def scan(self) -> Scan:
        # Manifests hold no cycles, and the collector would walk them all again and again as they pile up.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return scan(self.source.tree, self.source.root, self.source.start, self.config.exclude, self.earlier)
        finally:
            if was_collecting:
                gc.enable()

    @property
    def files_read(self) -> Collection[str]:
        return self.scan.files.values()

    def desired(self, kinds: Kinds, origin: Origin, earlier: Desired | None = None) -> tuple[Desired, list[Problem]]:
        """A repository of plain manifests is one App, with no name, on one target."""
        documents = self.scan.documents
        kinds = kinds.with_crds(document.manifest for document in documents)
        resources, problems = resolve(documents, kinds, self.namespace)
        graph, graph_problems = build_graph(resources, kinds, earlier.graph if earlier else None)
        instance = Instance(InstanceKey(), origin, tuple(resources), skipped_files=frozenset(self.scan.skipped))
        return Desired([instance], graph, kinds), [*self.scan.problems, *problems, *graph_problems]

    def located(self, problems: Iterable[Remark]) -> list[Remark]:
        return list(pinpoint(self.source.tree, self.scan, problems))

    def policy(self, name: str, record_namespace: str = "", destroying: bool = False) -> Policy:
        options = self.options
        return Policy(
            project=name,
            record_namespace=record_namespace,
            prune=options.prune,
            destroying=destroying,
            allow_delete=options.allow_delete,
            allowed_deletes=self.config.allow_delete,
            adopt=options.adopt,
            refresh=options.refresh,
            predict=options.predict,
            create_namespace=options.create_namespace,
            ignore=self.config.ignore,
        )

    def refuse(self, problems: Iterable[Problem]) -> None:
        if located := self.located(problems):
            raise InputError(located)


def open_project(location: StrPath, options: Options) -> Project:
    check_names(options)
    source = open_source(os.fspath(location), options.path, options.ref, options.offline)
    return Project(source, read_config(source), options)


def check_names(options: Options) -> None:
    names = {
        "--project": options.project,
        "--namespace": options.namespace,
        "--record-namespace": options.record_namespace,
    }
    for flag, name in names.items():
        if name is not None and not DNS_LABEL.fullmatch(name):
            raise UsageError(f"{flag} must be {NAME_RULE}.")
