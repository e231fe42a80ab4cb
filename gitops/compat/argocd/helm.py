"""The `helm` settings of an Application's source, as the keys of an App."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from gitops.apps.values import mapping_in
from gitops.compat.objects import Unfollowable, as_text, given, picked, section, texts
from gitops.compat.paths import file_at, is_glob, matches_glob, plain_path
from gitops.compat.translation import Context
from gitops.errors import Cause
from gitops.model import Manifest, mappings
from gitops.sources.tree import Tree, relative

# The helm-secrets plugin decrypts such a file with SOPS, as gitops does with any.
_HELM_SECRETS = re.compile(r"secrets(://|\+[\w-]+://[^?]*\?)")


class _ValuesFile(NamedTuple):
    tree: Tree | None  # None for the source's own, where that has yet to be fetched.
    path: str


class HelmSource(Struct, frozen=True):
    context: Context
    source: Manifest
    is_own: bool
    refs: dict[str, Manifest]  # The other sources, by their `ref`.
    fill: Callable[[object], str]  # Fills in the build environment.

    def settings(self) -> dict[str, Any]:
        helm = section(self.source, "helm")
        is_optional = bool(helm.get("ignoreMissingValueFiles"))
        files = self._expanded([self._locate(name) for name in texts(helm.get("valueFiles"))], is_optional)
        parameters = [
            {"name": item.get("name"), "value": self.fill(as_text(item.get("value"))), **picked(item, ["forceString"])}
            for item in mappings(helm.get("parameters"))
        ]
        parameters += [
            {"name": item.get("name"), "value": self._text(self._locate(str(item.get("path")))), "literal": True}
            for item in mappings(helm.get("fileParameters"))
        ]
        # With both, Argo CD takes the object alone.
        values = section(helm, "valuesObject") or mapping_in(str(helm.get("values") or "").encode(), "helm.values")
        return given(
            {
                "valuesFrom": [self._values_source(file, is_optional) for file in files],
                "values": values,
                "helm": given({"parameters": parameters, **picked(helm, ("namespace", "skipSchemaValidation"))}),
                **picked(helm, ("skipCrds", "apiVersions", "kubeVersion")),
            }
        )

    def _locate(self, written: str) -> _ValuesFile:
        if "://" in (name := _HELM_SECRETS.sub("", self.fill(written))):
            raise Unfollowable("a values file at a URL is not followed")
        if name.startswith("$"):
            ref, _, path = name[1:].partition("/")
            if ref not in self.refs:
                raise Unfollowable(f"no source has the ref {ref}")
            return _ValuesFile(
                self.context.open(self.refs[ref]["repoURL"], self.refs[ref].get("targetRevision")), plain_path(path)
            )
        path = plain_path(name if name.startswith("/") else posixpath.join(str(self.source.get("path") or ""), name))
        return _ValuesFile(self.context.tree if self.is_own else None, path)

    def _expanded(self, files: list[_ValuesFile], is_optional: bool) -> list[_ValuesFile]:
        """A file that is also named by itself keeps that place in the order."""
        expanded = (
            match
            for file in files
            for match in (self._matches(file, is_optional) if is_glob(file.path) else [file])
            if match is file or match not in files
        )
        return list(dict.fromkeys(expanded))

    def _matches(self, glob: _ValuesFile, is_optional: bool) -> Iterator[_ValuesFile]:
        if glob.tree is None:
            raise Unfollowable(f"the glob {glob.path} is not followed in a remote source")
        names = [name for name in self.context.files_of(glob.tree) if matches_glob(name, glob.path)]
        if not names and not is_optional:
            raise Unfollowable(f"no values file matches {glob.path}", Cause("no such file", glob.path))
        return (_ValuesFile(glob.tree, name) for name in sorted(names, key=lambda name: (name.split("/")[:-1], name)))

    def _values_source(self, file: _ValuesFile, is_optional: bool) -> dict[str, Any]:
        optional = given({"optional": is_optional})
        if file.tree is None:
            return {"sourceFile": relative(file.path, plain_path(self.source.get("path"))), **optional}
        if file.tree is self.context.tree:
            return {"file": self.context.repository.from_root(file.path), **optional}
        is_absent = is_optional and file_at(file.tree, file.path) is None
        return {"values": {} if is_absent else mapping_in(self._text(file).encode(), file.path)}

    def _text(self, file: _ValuesFile) -> str:
        if file.tree is None:
            raise Unfollowable("fileParameters are not followed in a remote source")
        if (path := file_at(file.tree, file.path)) is None:
            self.context.note(file.tree, [file.path])
            raise Unfollowable(f"{file.path}: no such file", Cause("no such file", file.path))
        return self.context.read(file.tree, path).decode(errors="replace")
