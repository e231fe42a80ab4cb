"""Tells whether a URL means the repository that is being read, and finds paths in it."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from gitops.errors import SourceError
from gitops.foreign.steps import APPLICATION, APPLICATION_SET, KUSTOMIZATION, SOURCES, kind_of, section
from gitops.model import Manifest, mappings
from gitops.sources.source import Source
from gitops.sources.tree import follow, relative


def plain_url(url: object) -> str:
    text = re.sub(r"^[a-z+]+://|^[^/]*@", "", re.sub(r"(?<=://)[^/]*@", "", str(url).strip().lower()))
    return re.sub(r"(\.git)?/*$", "", re.sub(r"^([^/:]+):(22/|443/)?", r"\1/", text))


def plain_path(path: object) -> str:
    return posixpath.normpath(f"/{path or ''}").lstrip("/")


class ThisRepo(Struct, frozen=True, dict=True):
    source: Source
    raw: Iterable[Manifest]  # Every pointer and source, as its file has it.
    base: str = ""  # Of `--base`.

    def is_own(self, url: object) -> bool:
        return plain_url(url) in self._urls

    def has(self, path: str) -> bool:
        with suppress(SourceError):
            return follow(self.source.tree, plain_path(path))[1] is not None
        return False

    def from_root(self, path: object) -> str:
        """Their paths start at the top of the repository, and an App's at the root."""
        return relative(plain_path(path), self.source.root)

    def is_pinned(self, revision: str) -> bool:
        """A tag, a commit or another branch of this same repository does not move with the one that is compared."""
        return revision.removeprefix("refs/heads/") not in self._branches

    @cached_property
    def _branches(self) -> set[str]:
        """The names by which that one is known."""
        names, merged_into = {"", "HEAD"}, {"main", "master"}
        names |= {
            str(section(one, "spec", "ref").get("branch") or "")
            for one in self.raw
            if one["metadata"].get("name") == "flux-system"
        }
        if self.source.in_git:
            asked = (
                ("rev-parse", "--symbolic-full-name", "--verify", "--quiet", "--end-of-options", ref)
                for ref in (self.base or "HEAD", "origin/HEAD")
            )
            base, default = (
                re.sub(r"^refs/(heads|remotes/[^/]+)/|.*", "", self.source.repository.run(*one)[1], count=1)
                for one in asked
            )
            merged_into = {base} if base and self.base else {*merged_into, base, default}
        return names | merged_into

    @cached_property
    def _urls(self) -> set[str]:
        """A fork or a local copy has other remotes. It is then the repository whose paths are here."""
        remotes = (
            self.source.repository.run("config", "--get-regexp", r"^remote\..*\.url$")[1].split()[1::2]
            if self.source.in_git
            else []
        )
        own = {plain_url(url) for url in (*remotes, self.source.url, self.source.top)} - {""}
        sources = [one for one in self.raw if kind_of(one)[0] == SOURCES]
        own |= {
            plain_url(section(one, "spec").get("url"))
            for one in sources
            if one["metadata"].get("name") == "flux-system"
        }
        uses = list(self._uses(sources))
        if own.isdisjoint(url for url, _ in uses):
            own |= {url for url, _ in Counter(url for url, path in uses if path and self.has(path)).most_common(1)}
        return own

    def _uses(self, sources: list[Manifest]) -> Iterator[tuple[str, str]]:
        urls = {(one["kind"], one["metadata"].get("name")): section(one, "spec").get("url") for one in sources}
        for manifest in self.raw:
            spec, kind = section(manifest, "spec"), kind_of(manifest)
            if kind in (APPLICATION, APPLICATION_SET):
                spec = section(spec, "template", "spec") or spec
                found = [section(spec, "source"), *mappings(spec.get("sources"))]
                values = [path for one in found for path in re.findall(r"'\$[\w-]+/([^']+)'", str(one.get("helm")))]
                for one in found:
                    paths = [one.get("path") or "", *(values if one.get("ref") else ())]
                    yield from ((plain_url(one.get("repoURL")), _fixed(path)) for path in paths)
                for url, path in _generators(section(manifest, "spec").get("generators")):
                    yield plain_url(url), _fixed(path)
            else:
                holder = spec if kind == KUSTOMIZATION else section(spec, "chart", "spec")
                ref = section(holder, "sourceRef")
                if ref.get("kind") != "HelmRepository" and (
                    url := urls.get((str(ref.get("kind")), str(ref.get("name"))))
                ):
                    yield plain_url(url), _fixed(holder.get("path") or holder.get("chart") or "")


def _generators(generators: object) -> Iterator[tuple[object, object]]:
    for one in mappings(generators):
        git = section(one, "git")
        yield from (
            (git.get("repoURL"), row.get("path")) for key in ("directories", "files") for row in mappings(git.get(key))
        )
        yield from _generators(section(one, "matrix").get("generators"))


def _fixed(path: object) -> str:
    """As much of a path as is no pattern and no template."""
    return plain_path(re.sub(r"[^/]*[*?\[{$].*", "", str(path or "")))
