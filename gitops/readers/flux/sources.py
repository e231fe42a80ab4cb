"""Resolves a Flux `sourceRef` to the source of an App, and builds the artifact if it filters or copies files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from gitops.apps.source_spec import read_source
from gitops.apps.values import merge_values, parse_values
from gitops.core.fieldpath import with_leaves
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, dig, encode, mappings
from gitops.readers.nodes import Artifact, NodeContext, Translation
from gitops.readers.objects import (
    ARTIFACT_GENERATOR,
    SOURCE_GROUP,
    NotExpandedError,
    app_name_of,
    as_text,
    compact,
    pick,
    section,
    strings,
)
from gitops.readers.paths import clean_path, files_of, fixed_prefix, is_glob, matches_glob, with_parents
from gitops.sources.cache import key_of
from gitops.sources.remote.versions import is_range
from gitops.sources.scan import glob_matcher
from gitops.sources.settings import FieldError
from gitops.sources.tree import ComposedFile, ComposedTree, FileOrigin, Tree, is_within, relative

IGNORE_FILE = ".sourceignore"
_LAYER_TYPES = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/vnd.cncf.flux.content.v1.tar+gzip")
_CAPTURE = re.compile(r"\{(\w+)\}")
_MAX_DEPTH = 10

_Files = dict[str, ComposedFile]


class SourceResolver(Struct, frozen=True):
    context: NodeContext
    translation: Translation  # Receives the artifact, and the settings that a source adds to the App.

    def resolve(self, owner: ObjectId, ref: Manifest) -> tuple[ObjectId, Manifest]:
        """Returns the source's ID and spec."""
        id = _id_of(owner, ref)
        if (found := self.context.find(id) or self._written_elsewhere(id)) is None:
            name = app_name_of(id)
            raise NotExpandedError(f"its source {name} is not in Git", Cause("sources that are not in Git", name))
        return id, section(found, "spec")

    def follow(self, spec: Manifest) -> None:
        """The App is fetched again as often as its source is, and a suspended source gets no new revision."""
        self.translation.policy |= pick(spec, ["suspend"])
        if spec.get("interval"):
            self.translation.policy["interval"] = spec["interval"]

    def app_source(self, owner: ObjectId, ref: Manifest, path: str, version: str = "") -> dict[str, Any]:
        """For a HelmRepository, `path` is the chart's name."""
        if artifact := self._generated(owner, ref, 0):
            self.translation.artifact = artifact._replace(is_generated=True)
            return {"path": clean_path(path) or "."}
        id, spec = self._resolve_or_assume(owner, ref, path)
        is_own = self._is_own(id, spec)
        self.follow(pick(spec, ["suspend"]) if is_own else spec)
        has_ignore_file = is_own and IGNORE_FILE in self.context.index.by_basename
        is_filtered = has_ignore_file or pick(spec, ("ignore", "include", "sparseCheckout", "prefix"))
        if is_filtered and id.kind != "HelmRepository":
            self.translation.artifact = self._artifact(id, spec, 0)
        if is_own:
            is_pushed = ref.get("kind") in ("OCIRepository", "Bucket") and not self.translation.artifact
            return {"path": self.context.repository.name_of(self._in_artifact(path) if is_pushed else path)}
        if dig(spec, "layerSelector", "mediaType") not in (None, *_LAYER_TYPES):
            self.translation.unsupported.append(what := "the layerSelector of its OCIRepository")
            remedy = "Publish the files as a Helm chart or a Flux artifact."
            self.context.refuse(what, remedy, "spec", "layerSelector", document=self.context.document_of(id))
        return _remote(id.kind, spec, path, version) | _logins(id, spec) | self._keyless(id, spec)

    def _in_artifact(self, path: str) -> str:
        """An artifact may be pushed from a subfolder. A deploy takes only its own source for that, and guesses none."""
        repository, index = self.context.repository, self.context.index
        folders = [index.project.source.start]
        if not self.context.is_deploy:
            folders += sorted({folder for file in index.written for folder in with_parents(file)[:-1]}, key=len)
        candidates = (clean_path(f"{folder}/{path}") for folder in ("", *folders))
        return next(filter(repository.has, candidates), path)

    def _keyless(self, id: ObjectId, spec: Manifest) -> dict[str, Any]:
        """Without a list of identities, Flux accepts a signature by anyone."""
        if id.kind != "OCIRepository" or not (verify := section(spec, "verify")):
            return {}
        if verify.get("secretRef") or verify.get("provider") not in (None, "cosign"):
            remedy = "Remove it, or convert the repository and give the App's source a verify key."
            document = self.context.document_of(id)
            self.context.refuse("verify with a key or with notation", remedy, "spec", "verify", document=document)
            return {}
        identities = mappings(verify.get("matchOIDCIdentity")) or [{"issuer": ".*", "subject": ".*"}]
        return {"verify": {"identities": [pick(identity, ("issuer", "subject")) for identity in identities]}}

    def _resolve_or_assume(self, owner: ObjectId, ref: Manifest, path: str) -> tuple[ObjectId, Manifest]:
        """Terraform or an operator often creates the source for this repository. Such a source gets an empty spec."""
        try:
            return self.resolve(owner, ref)
        except NotExpandedError:
            kind = ref.get("kind")
            is_here = kind == "GitRepository" and self.context.repository.has(path)
            if kind != "HelmRepository" and (ref.get("name") == "flux-system" or is_here):
                if ref.get("name") != "flux-system":
                    remedy = "Add that source to the files of this entry point, or refer to flux-system instead."
                    self.context.refuse(
                        f"a guess that the source {ref.get('name')} is this repository", remedy, "spec", "sourceRef"
                    )
                return _id_of(owner, {**ref, "kind": "GitRepository"}), {}
            raise

    def _written_elsewhere(self, id: ObjectId) -> Manifest | None:
        """Falls back to a source that this cluster does not deploy, if all sources of that name have the same spec."""
        written = [
            (path, manifest)
            for path, manifest in self.context.index.sources.get((id.kind, id.name), ())
            if manifest["metadata"].get("namespace") in (None, id.namespace)
        ]
        if len({key_of(manifest.get("spec")) for _, manifest in written}) != 1:
            return None
        self.context.assumed.add(written[0][0])
        if id.name != "flux-system":
            file = self.context.repository.name_of(written[0][0])
            remedy = f"Have a Kustomization of this entry point deploy {file}."
            self.context.refuse(f"a source that this entry point does not deploy, {app_name_of(id)},", remedy)
        return written[0][1]

    def _is_own(self, id: ObjectId, spec: Manifest) -> bool:
        ref, repository = section(spec, "ref"), self.context.repository
        # The tag of an OCI artifact that is built from this repository moves with the branch.
        moves = id.kind == "OCIRepository" and not (ref.get("digest") or ref.get("semver"))
        is_here = (
            id.kind != "HelmRepository"
            and self.context.is_own(spec.get("url") or "")
            and (moves or not repository.is_pinned(_revision(spec)))
        )
        return id.kind != "HelmRepository" and (is_here or not spec)

    def _included(self, owner: ObjectId, ref: Manifest, depth: int) -> Artifact:
        if depth > _MAX_DEPTH:
            raise NotExpandedError("its sources include each other in a loop")
        return self._generated(owner, ref, depth) or self._artifact(*self._resolve_or_assume(owner, ref, ""), depth)

    def _artifact(self, id: ObjectId, spec: Manifest, depth: int) -> Artifact:
        context, is_own = self.context, self._is_own(id, spec)
        remote = {} if is_own else self._whole_remote(id, spec)
        self.follow(pick(spec, ["suspend"]) if is_own else spec)
        includes = [
            (self._included(id, {"kind": "GitRepository", **section(item, "repository")}, depth + 1), item)
            for item in mappings(spec.get("include"))
        ]
        prefixes = [f"{clean_path(folder)}/" for folder in strings(spec.get("sparseCheckout"))]
        prefixes += [str(spec["prefix"])] if spec.get("prefix") else []
        context.build.record_reads(context.tree, context.index.by_basename.get(IGNORE_FILE, ()) if is_own else ())

        def files() -> _Files:
            tree = context.tree if is_own else _fetch(remote, context)
            kept = kept_files(tree, context.files_of(tree), str(spec.get("ignore") or ""), prefixes)
            for included, item in includes:
                target = item.get("toPath") or dig(item, "repository", "name")
                kept |= _moved_files(included.open(), clean_path(item.get("fromPath")), clean_path(target))
            return kept

        key = key_of(remote, spec.get("ignore"), prefixes, [(included.key, item) for included, item in includes])
        return self._lazy(key, not is_own or any(included.is_remote for included, _ in includes), files)

    def _whole_remote(self, id: ObjectId, spec: Manifest) -> dict[str, Any]:
        if spec.get("verify") and id.kind == "OCIRepository":
            what, document = "verify on a source that is filtered or copied", self.context.document_of(id)
            self.context.refuse(what, "Remove one of the two.", "spec", "verify", document=document)
        if id.kind != "HelmChart":
            return _remote(id.kind, spec, "", "") | _logins(id, spec)
        source, source_spec = self.resolve(id, section(spec, "sourceRef"))
        chart, version = str(spec.get("chart") or ""), as_text(spec.get("version"))
        return _remote(source.kind, source_spec, chart, version) | _logins(source, source_spec)

    def _generated(self, owner: ObjectId, ref: Manifest, depth: int) -> Artifact | None:
        """The ExternalArtifact that `ref` names, if an ArtifactGenerator makes it."""
        if ref.get("kind") != "ExternalArtifact":
            return None
        id = _id_of(owner, ref)
        for generator, manifest in self.context.find_all(ARTIFACT_GENERATOR).items():
            spec = section(manifest, "spec")
            source = partial(self._aliased, generator, spec, depth)
            if generator.namespace == id.namespace:
                for artifact in _artifacts_of(spec, source):
                    if artifact.get("name") == id.name:
                        return self._copies(mappings(artifact.get("copy")), source)
        return None

    def _aliased(self, generator: ObjectId, spec: Manifest, depth: int, alias: str) -> Artifact:
        for ref in mappings(spec.get("sources")):
            if ref.get("alias") == alias:
                return self._included(generator, ref, depth + 1)
        raise NotExpandedError(f"the ArtifactGenerator {generator.name} has no source with the alias {alias}")

    def _copies(self, operations: list[Manifest], source: Callable[[str], Artifact]) -> Artifact:
        aliases = sorted({_split_alias(operation.get("from"))[0] for operation in operations})
        sources = {alias: source(alias) for alias in aliases}
        key = key_of(operations, [artifact.key for artifact in sources.values()])
        is_remote = any(artifact.is_remote for artifact in sources.values())
        return self._lazy(key, is_remote, lambda: copied_files(operations, lambda alias: sources[alias].open()))

    def _lazy(self, key: str, is_remote: bool, files: Callable[[], _Files]) -> Artifact:
        memo, memo_key = self.context.build.memo, ("artifact", id(self.context.tree), key)
        return Artifact(key, is_remote, lambda: memo.once(memo_key, lambda: ComposedTree(files())))


def _id_of(owner: ObjectId, ref: Manifest) -> ObjectId:
    if not ref.get("kind") or not ref.get("name"):
        raise NotExpandedError("it names no source")
    return ObjectId(SOURCE_GROUP, str(ref["kind"]), str(ref.get("namespace") or owner.namespace), str(ref["name"]))


def _revision(spec: Manifest) -> str:
    ref = section(spec, "ref")
    return next((str(ref[key]) for key in ("commit", "digest", "name", "semver", "tag", "branch") if ref.get(key)), "")


def _fetch(source: dict[str, Any], context: NodeContext) -> Tree:
    try:
        return context.fetch(read_source(source, ("source",)))
    except FieldError as fault:
        raise NotExpandedError(str(fault)) from None


def _logins(id: ObjectId, spec: Manifest) -> dict[str, Any]:
    """A cluster that has never run Flux may lack these Secrets. The user's own logins then fetch the same files."""
    names = {key: dig(spec, key, "name") for key in ("secretRef", "certSecretRef")}
    return {key: {"name": f"{id.namespace}/{name}", "optional": True} for key, name in names.items() if name}


def _remote(kind: str, spec: Manifest, path: str, version: str) -> dict[str, Any]:
    url, ref, insecure = str(spec.get("url") or ""), section(spec, "ref"), pick(spec, ["insecure"])
    if kind == "HelmRepository":
        return {
            "helm": {"repo": url, "chart": path, **compact({"version": version.strip("*") and version}), **insecure}
        }
    path, revision = clean_path(path), _revision(spec)
    if kind == "GitRepository":
        is_exact_range = revision and revision == as_text(ref.get("semver")) and not is_range(revision)
        revision = f"={revision}" if is_exact_range else revision
        return {"git": compact({"url": url, "ref": revision or "master", "path": path})}
    if kind == "OCIRepository":
        if ref.get("semver") and not ref.get("digest"):
            oci = {"ref": url, "semver": revision, "path": path, "semverFilter": ref.get("semverFilter")}
        else:
            oci = {"ref": f"{url}{'@' if ref.get('digest') else ':'}{revision or 'latest'}", "path": path}
        return {"oci": compact(oci | insecure)}
    if kind == "Bucket" and spec.get("provider") in (None, "generic", "aws"):
        endpoint = f"{'http' if insecure else 'https'}://{spec.get('endpoint')}"
        bucket = {"bucket": spec.get("bucketName"), "endpoint": endpoint, "prefix": path, "region": spec.get("region")}
        return {"s3": compact(bucket)}
    raise NotExpandedError(f"a source of the kind {kind}{' from that provider' * (kind == 'Bucket')} is not supported")


def kept_files(tree: Tree, names: Mapping[str, str], ignore: str, prefixes: list[str]) -> _Files:
    """Applies each `.sourceignore`, and then `spec.ignore`. With `prefixes`, only those paths are checked out."""
    ignore_files = sorted((name for name in names if posixpath.basename(name) == IGNORE_FILE), key=len)
    texts = [(posixpath.dirname(name), tree.read(names[name]).decode(errors="replace")) for name in ignore_files]
    try:
        rules = [rule for folder, text in (*texts, ("", ignore)) for rule in _ignore_rules(text, folder)]
    except ValueError as error:
        raise NotExpandedError(f"its source's ignore rules are invalid: {error}") from None
    # The last match wins. Unlike Git, Flux lets a later `!` restore a file whose folder is ignored.
    return {
        name: ComposedFile([FileOrigin(tree, path)])
        for name, path in names.items()
        if not prefixes or name.startswith(tuple(prefixes))
        if next((keeps for keeps, matches in reversed(rules) if matches(name)), True)
    }


def _ignore_rules(text: str, folder: str) -> Iterator[tuple[bool, Callable[[str], bool]]]:
    """For each line of an ignore file in `folder`: whether it keeps files, and which files it matches."""
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            pattern = line.removeprefix("!")
            if folder:
                pattern = f"/{folder}/{'' if '/' in pattern.rstrip('/') else '**/'}{pattern.lstrip('/')}"
            yield line.startswith("!"), glob_matcher([pattern])


def _moved_files(tree: Tree, start: str, destination: str) -> _Files:
    return {
        clean_path(f"{destination}/{relative(name, start)}"): ComposedFile([FileOrigin(tree, path)])
        for name, path in files_of(tree).items()
        if is_within(name, start)
    }


def _split_alias(path: object) -> tuple[str, str]:
    """Splits `@alias/path`."""
    return str(path).removeprefix("@").partition("/")[::2]


def _artifacts_of(spec: Manifest, source: Callable[[str], Artifact]) -> Iterator[Manifest]:
    """A `pathPattern` such as `@repo/apps/{app}` repeats the artifacts for each folder that it matches."""
    artifacts = mappings(spec.get("artifacts"))
    if not spec.get("pathPattern"):
        yield from artifacts
        return
    alias, pattern = _split_alias(spec["pathPattern"])
    regex = "([^/]+)".join(map(re.escape, _CAPTURE.split(pattern)[::2]))
    matches = (re.match(f"{regex}/", name) for name in files_of(source(alias).open()))
    for values in dict.fromkeys(match.groups() for match in matches if match):
        fill = partial(_fill_captures, dict(zip(_CAPTURE.findall(pattern), values, strict=True)))
        for artifact in artifacts:
            yield {"name": fill(artifact.get("name")).lower(), "copy": with_leaves(artifact.get("copy"), (), fill)}


def _fill_captures(captures: Mapping[str, str], value: object) -> str:
    return _CAPTURE.sub(lambda match: captures.get(match[1], match[0]), str(value))


def copied_files(operations: Iterable[Manifest], open_source: Callable[[str], Tree]) -> _Files:
    """Later copies overwrite earlier ones. With the Merge strategy, they are merged like Helm values."""
    files: _Files = {}
    for operation in operations:
        alias, pattern = _split_alias(operation.get("from"))
        if operation.get("strategy") == "Extract":
            raise NotExpandedError("its artifact uses the Extract strategy, which is not supported")
        tree = open_source(alias)
        targets = list(_copy_targets(files_of(tree), pattern, operation, files))
        if not targets:
            raise NotExpandedError(f"its artifact copies {operation.get('from')}, which matches no file")
        for path, target in targets:
            file = ComposedFile([FileOrigin(tree, path)])
            is_merged = operation.get("strategy") == "Merge" and target in files
            files[target] = _merge_values(files[target], file, target) if is_merged else file
    return files


def _copy_targets(
    names: Mapping[str, str], pattern: str, operation: Manifest, done: _Files
) -> Iterator[tuple[str, str]]:
    """The real path of each file that the operation copies, and its path in the artifact."""
    destination = str(operation.get("to")).removeprefix("@artifact/")
    path, base = clean_path(pattern), fixed_prefix(pattern)
    for name, real in names.items():
        if is_glob(pattern):
            is_matched = any(matches_glob(above, path) for above in with_parents(name))
            below = name.removeprefix(f"{path[:-3]}/") if path.endswith("/**") else name
        elif name == path:
            is_folder = destination[-1:] in ("", "/") or any(other.startswith(f"{destination}/") for other in done)
            is_matched, below = True, posixpath.basename(name) if is_folder else ""
        else:
            is_matched, below = is_within(name, path), relative(name, posixpath.dirname(path))
        if is_matched and not _is_excluded(name, base, strings(operation.get("exclude"))):
            yield real, clean_path(f"{destination}/{below}")


def _is_excluded(name: str, base: str, globs: list[str]) -> bool:
    return any(
        matches_glob(spelling, glob)
        for glob in globs
        for path in with_parents(name)
        if path == name or len(path) > len(base)
        for spelling in (path, relative(path, base), *([] if "/" in glob else [posixpath.basename(path)]))
    )


def _merge_values(old: ComposedFile, new: ComposedFile, name: str) -> ComposedFile:
    contents = (file.data or file.origins[0].tree.read(file.origins[0].path) for file in (old, new))
    return ComposedFile(
        [*old.origins, *new.origins], encode(merge_values(parse_values(data, name) for data in contents))
    )
