"""Decides whether a URL and a revision refer to the commit that is being read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from gitops.model import Manifest, mappings
from gitops.readers.objects import KUSTOMIZATION, SOURCE_GROUP, kind_of, section
from gitops.readers.paths import clean_path, entry_at, fixed_prefix
from gitops.sources.build_context import Memo
from gitops.sources.source import Source
from gitops.sources.tree import relative

_Reference = tuple[object, object]  # A repository's URL, and a path in it.


def normalize_url(url: object) -> str:
    """Gives the same result for a repository's SSH and HTTPS addresses."""
    return _normalized(str(url))


@lru_cache(1024)
def _normalized(url: str) -> str:
    text = re.sub(r"(?<=://)[^/]*@", "", url.strip().lower())
    port = r"\d+" if text.startswith("ssh://") else "443"
    text = re.sub(rf"^([^/:]+):({port}/)?", r"\1/", re.sub(r"^[a-z+]+://|^[^/]*@", "", text))
    # GitHub and Azure DevOps have separate hosts for SSH. Bitbucket Server and Azure add folders to HTTPS paths.
    return re.sub(r"^ssh\.|/(scm|v3|_git)(?=/)|(\.git)?/*$", "", text)


class OwnRepository:
    def __init__(
        self, source: Source, written: Sequence[Manifest], base: str, urls_in_use: set[str], ref: str, memo: Memo
    ) -> None:
        """`written` has the deployers and Flux sources before rendering. Both commits share `urls_in_use`."""
        self.source, self._base, self._in_use = source, base, urls_in_use
        self._ref, self._written, self._memo = ref, written, memo
        self._specs = [
            (manifest["kind"], str(manifest["metadata"].get("name")), section(manifest, "spec"))
            for manifest in written
            if kind_of(manifest)[0] == SOURCE_GROUP
        ]
        self._bootstrap = [spec for _, name, spec in self._specs if name == "flux-system"]
        self.infer_url(written)

    def is_own(self, url: object) -> bool:
        return (normalized := normalize_url(url)) in self._known_urls or normalized in self._in_use

    def is_guessed(self, url: object) -> bool:
        """Whether the URL is taken for this repository only because the paths that are used with it exist here."""
        return self.is_own(url) and normalize_url(url) not in self._known_urls

    def infer_url(self, deployers: Sequence[Manifest]) -> None:
        """A fork or a local copy has other remotes. Its URL is then the one with the most paths that exist here."""
        if not self._in_use:
            uses = [(normalize_url(url), fixed_prefix(path)) for url, path in self._references(deployers)]
            present = Counter(url for url, path in uses if path and self.has(path))
            self._in_use |= {url for url, _ in uses} & self._known_urls or {url for url, _ in present.most_common(1)}

    def paths_named_by(self, deployer: Manifest) -> set[str]:
        """Up to the first wildcard. A GitRepository that is not in Git is taken to be this repository."""
        named = [path for url, path in self._references([deployer]) if self.is_own(url)]
        ref, path = _flux_reference(deployer)
        is_defined = any((kind, name) == (ref.get("kind"), ref.get("name")) for kind, name, _ in self._specs)
        named += [path] if ref.get("kind") == "GitRepository" and not is_defined else []
        return set(map(fixed_prefix, named)) - {""}

    def has(self, path: str) -> bool:
        return entry_at(self.source.tree, clean_path(path)) is not None

    def name_of(self, path: object) -> str:
        return relative(clean_path(path), self.source.root)

    def path_of(self, name: str) -> str:
        return clean_path(f"{self.source.root}/{name}")

    def is_pinned(self, revision: str) -> bool:
        """Whether the revision is a tag, a commit or another branch, which the reviewed change does not move."""
        return revision.removeprefix("refs/heads/") not in self._branches

    @cached_property
    def _branches(self) -> set[str]:
        """Every name of the branch that the change is merged into."""
        names = {"", "HEAD", *(str(section(spec, "ref").get("branch") or "") for spec in self._bootstrap)}
        merged_into = {"main", "master"}
        if self.source.in_git:
            base = self._branch_of(self._base or self._ref or "HEAD")
            # A branch for each environment: the main branch is then another one, and not what this one goes into.
            if base and (self._base or base in self._named_revisions):
                return names | {base}
            merged_into |= {base, self._branch_of("origin/HEAD")}
        return names | merged_into

    @property
    def _named_revisions(self) -> set[object]:
        """The revisions of this repository that its own sources and Applications name."""
        specs = (section(each, "spec", "template", "spec") or section(each, "spec") for each in self._written)
        sources = [found for spec in specs for found in (spec, section(spec, "source"), *mappings(spec.get("sources")))]
        ours = (source for source in sources if self.is_own(source.get("repoURL") or source.get("url") or ""))
        return {str(source.get("targetRevision") or section(source, "ref").get("branch")) for source in ours}

    def _branch_of(self, ref: str) -> str:
        command = ("rev-parse", "--symbolic-full-name", "--verify", "--quiet", "--end-of-options", ref)
        return re.sub(r"^refs/(heads|remotes/[^/]+)/|.*", "", self._ask_git(*command), count=1)

    def _ask_git(self, *command: str) -> str:
        """Both commits of a review get the same answer."""
        return self._memo.once((self.source.top, command), lambda: self.source.repository.run(*command)[1])

    @cached_property
    def _known_urls(self) -> set[str]:
        source = self.source
        config = self._ask_git("config", "--get-regexp", r"^remote\..*\.url$") if source.in_git else ""
        urls = (*config.split()[1::2], source.url, source.top, *(spec.get("url") or "" for spec in self._bootstrap))
        return set(map(normalize_url, urls)) - {""}

    def _references(self, deployers: Sequence[Manifest]) -> Iterator[_Reference]:
        urls = {(kind, name): spec.get("url") for kind, name, spec in self._specs if kind != "HelmRepository"}
        for manifest in deployers:
            spec, kind = section(manifest, "spec"), kind_of(manifest)
            if kind[0] == "argoproj.io":
                references = (*_in_sources(section(spec, "template", "spec") or spec), *_in_generators(spec))
                yield from ((url, path) for url, path in references if url and "{{" not in str(url))
            else:
                ref, path = _flux_reference(manifest)
                if url := urls.get((str(ref.get("kind")), str(ref.get("name")))):
                    yield url, path


def _flux_reference(deployer: Manifest) -> tuple[Manifest, object]:
    """The `sourceRef`, and the path in that source."""
    settings = (
        section(deployer, "spec") if kind_of(deployer) == KUSTOMIZATION else section(deployer, "spec", "chart", "spec")
    )
    return section(settings, "sourceRef"), settings.get("path") or settings.get("chart")


def _in_sources(spec: Manifest) -> Iterator[_Reference]:
    sources = [section(spec, "source"), section(spec, "sourceHydrator", "drySource"), *mappings(spec.get("sources"))]
    values = [path for source in sources for path in re.findall(r"'\$[\w-]+/([^']+)'", str(source.get("helm")))]
    for source in sources:
        for path in (source.get("path"), *(values if source.get("ref") else ())):
            yield source.get("repoURL"), path


def _in_generators(spec: Manifest) -> Iterator[_Reference]:
    for generator in mappings(spec.get("generators")):
        git = section(generator, "git")
        for rule in (*mappings(git.get("directories")), *mappings(git.get("files"))):
            yield git.get("repoURL"), rule.get("path")
        yield from _in_generators(section(generator, "matrix") or section(generator, "merge"))
