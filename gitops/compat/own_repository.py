"""Tells whether a URL and a revision mean the commit that is being read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from gitops.compat.objects import APPLICATION, APPLICATION_SET, KUSTOMIZATION, SOURCES, kind_of, section
from gitops.compat.paths import fixed_prefix, plain_path
from gitops.errors import SourceError
from gitops.model import Manifest, mappings
from gitops.sources.source import Source
from gitops.sources.tree import follow, relative


def plain_url(url: object) -> str:
    """The same for a repository's SSH and HTTPS addresses."""
    text = re.sub(r"(?<=://)[^/]*@", "", str(url).strip().lower())
    port = r"\d+" if text.startswith("ssh://") else "443"
    text = re.sub(rf"^([^/:]+):({port}/)?", r"\1/", re.sub(r"^[a-z+]+://|^[^/]*@", "", text))
    # GitHub and Azure DevOps have hosts of their own for SSH, and Bitbucket Server and Azure more folders for HTTPS.
    return re.sub(r"^ssh\.|/(scm|v3|_git)(?=/)|(\.git)?/*$", "", text)


class OwnRepository:
    def __init__(self, source: Source, written: Sequence[Manifest], base: str, urls_in_use: set[str]) -> None:
        """`written` are the deployers and sources as their files have them. Both commits share `urls_in_use`."""
        self.source, self._base, self._in_use = source, base, urls_in_use
        self._sources = [manifest for manifest in written if kind_of(manifest)[0] == SOURCES]
        self._bootstrap = [
            section(found, "spec") for found in self._sources if found["metadata"].get("name") == "flux-system"
        ]
        self.learn(written)

    def is_own(self, url: object) -> bool:
        return (plain := plain_url(url)) in self._known_urls or plain in self._in_use

    def learn(self, deployers: Sequence[Manifest]) -> None:
        """A fork or a local copy has other remotes. Then its URL is the one whose paths are here."""
        if not self._in_use:
            uses = list(self._uses(deployers))
            present = Counter(url for url, path in uses if path and self.has(path))
            self._in_use |= {url for url, _ in uses} & self._known_urls or {url for url, _ in present.most_common(1)}

    def has(self, path: str) -> bool:
        with suppress(SourceError):
            return follow(self.source.tree, plain_path(path))[1] is not None
        return False

    def from_root(self, path: object) -> str:
        """Their paths start at the top of the repository, and an App's at the root."""
        return relative(plain_path(path), self.source.root)

    def from_top(self, name: str) -> str:
        return plain_path(f"{self.source.root}/{name}")

    def is_pinned(self, revision: str) -> bool:
        """A tag, a commit or another branch of this same repository does not move with the one that is compared."""
        return revision.removeprefix("refs/heads/") not in self._branches

    @cached_property
    def _branches(self) -> set[str]:
        """The names of the branch that the change is merged into."""
        names = {"", "HEAD", *(str(section(spec, "ref").get("branch") or "") for spec in self._bootstrap)}
        merged_into = {"main", "master"}
        if self.source.in_git:
            base, default = map(self._branch_of, (self._base or "HEAD", "origin/HEAD"))
            merged_into = {base} if base and self._base else {*merged_into, base, default}
        return names | merged_into

    def _branch_of(self, ref: str) -> str:
        name = self.source.repository.run(
            "rev-parse", "--symbolic-full-name", "--verify", "--quiet", "--end-of-options", ref
        )[1]
        return re.sub(r"^refs/(heads|remotes/[^/]+)/|.*", "", name, count=1)

    @cached_property
    def _known_urls(self) -> set[str]:
        source = self.source
        config = source.repository.run("config", "--get-regexp", r"^remote\..*\.url$")[1] if source.in_git else ""
        urls = (*config.split()[1::2], source.url, source.top, *(spec.get("url") or "" for spec in self._bootstrap))
        return set(map(plain_url, urls)) - {""}

    def _uses(self, deployers: Sequence[Manifest]) -> Iterator[tuple[str, str]]:
        """Each URL that is deployed from, with a path in it."""
        urls = {
            (found["kind"], str(found["metadata"].get("name"))): section(found, "spec").get("url")
            for found in self._sources
        }
        for manifest in deployers:
            spec, kind = section(manifest, "spec"), kind_of(manifest)
            if kind in (APPLICATION, APPLICATION_SET):
                for url, path in (*_argo_paths(section(spec, "template", "spec") or spec), *_generator_paths(spec)):
                    yield from [(plain_url(url), fixed_prefix(path))] if url and "{{" not in str(url) else []
            else:
                holder = spec if kind == KUSTOMIZATION else section(spec, "chart", "spec")
                ref = section(holder, "sourceRef")
                if ref.get("kind") != "HelmRepository" and (
                    url := urls.get((str(ref.get("kind")), str(ref.get("name"))))
                ):
                    yield plain_url(url), fixed_prefix(holder.get("path") or holder.get("chart"))


def _argo_paths(spec: Manifest) -> Iterator[tuple[object, object]]:
    sources = [section(spec, "source"), section(spec, "sourceHydrator", "drySource"), *mappings(spec.get("sources"))]
    values = [path for source in sources for path in re.findall(r"'\$[\w-]+/([^']+)'", str(source.get("helm")))]
    for source in sources:
        yield from (
            (source.get("repoURL"), path) for path in (source.get("path"), *(values if source.get("ref") else ()))
        )


def _generator_paths(holder: Manifest) -> Iterator[tuple[object, object]]:
    for generator in mappings(holder.get("generators")):
        git = section(generator, "git")
        for rule in (*mappings(git.get("directories")), *mappings(git.get("files"))):
            yield git.get("repoURL"), rule.get("path")
        yield from _generator_paths(section(generator, "matrix") or section(generator, "merge"))
