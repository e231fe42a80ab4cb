"""From a Flux `sourceRef` to the source of an App."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from gitops.apps.source_spec import read_source
from gitops.compat.flux.artifacts import IGNORE_FILE, Files, copied, for_each_folder, kept_files, moved
from gitops.compat.objects import ARTIFACT_GENERATOR, SOURCES, Unfollowable, as_text, given, picked, section, texts
from gitops.compat.paths import files_of, plain_path
from gitops.compat.translation import Artifact, Context, Translation
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, mappings
from gitops.sources.cache import key_of
from gitops.sources.composed import ComposedTree
from gitops.sources.remote.fetch import fetch
from gitops.sources.settings import Fault
from gitops.sources.tree import Tree

_WHOLE_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/vnd.cncf.flux.content.v1.tar+gzip")
_DEEPEST = 10


class Sources(Struct, frozen=True):
    context: Context
    translation: Translation  # Gets the artifact, and what is lost.

    def resolve(self, owner: ObjectId, ref: Manifest) -> tuple[ObjectId, Manifest]:
        """The source's ID and spec."""
        id = _id_of(owner, ref)
        if (found := self.context.find(id) or self._written_elsewhere(id)) is None:
            name = f"{id.kind}/{id.namespace}/{id.name}"
            raise Unfollowable(f"its source {name} is not in Git", Cause("sources that are not in Git", name))
        return id, section(found, "spec")

    def app_source(self, owner: ObjectId, ref: Manifest, path: str, version: str = "") -> dict[str, Any]:
        """For a HelmRepository, `path` is the chart's name."""
        if ref.get("kind") == "ExternalArtifact" and (artifact := self._generated(_id_of(owner, ref), 0)):
            self.translation.artifact = artifact._replace(is_generated=True)
            return {"path": plain_path(path) or "."}
        id, spec = self._resolve_or_assume(owner, ref, path)
        self.translation.lost += [
            f"{key} of its {id.kind}" for key in picked(spec, ("verify", "certSecretRef", "proxySecretRef"))
        ]
        if id.kind != "HelmRepository" and self._is_filtered(id, spec):
            self.translation.artifact = self._artifact(id, spec, 0)
        if self._is_own(id, spec):
            return {"path": self.context.repository.from_root(path)}
        if section(spec, "layerSelector").get("mediaType") not in (None, *_WHOLE_LAYERS):
            self.translation.unsupported.append("the layerSelector of its OCIRepository")
        secret = section(spec, "secretRef").get("name")
        return _remote(id.kind, spec, path, version) | given({"secretRef": secret and f"{id.namespace}/{secret}"})

    def _resolve_or_assume(self, owner: ObjectId, ref: Manifest, path: str) -> tuple[ObjectId, Manifest]:
        """A cluster's own source is often made by Terraform or an operator. It gets an empty spec."""
        try:
            return self.resolve(owner, ref)
        except Unfollowable:
            kind = ref.get("kind")
            is_here = kind == "GitRepository" and self.context.repository.has(path)
            if kind != "HelmRepository" and (ref.get("name") == "flux-system" or is_here):
                return _id_of(owner, {**ref, "kind": "GitRepository"}), {}
            raise

    def _written_elsewhere(self, id: ObjectId) -> Manifest | None:
        """A source that this cluster does not deploy will do, if the repository has only one of that name."""
        written = [
            (path, manifest)
            for path, manifest in self.context.index.sources.get((id.kind, id.name), ())
            if manifest["metadata"].get("namespace") in (None, id.namespace)
        ]
        if len({key_of(manifest.get("spec")) for _, manifest in written}) != 1:
            return None
        self.context.assumed.add(written[0][0])
        return written[0][1]

    def _is_own(self, id: ObjectId, spec: Manifest) -> bool:
        ref, repository = section(spec, "ref"), self.context.repository
        # The tag of an artifact that is built from this repository follows its branch.
        follows = id.kind == "OCIRepository" and not (ref.get("digest") or ref.get("semver"))
        is_here = repository.is_own(spec.get("url") or "") and (follows or not repository.is_pinned(_revision(spec)))
        return id.kind != "HelmRepository" and (is_here or not spec)

    def _is_filtered(self, id: ObjectId, spec: Manifest) -> bool:
        has_ignore_file = self._is_own(id, spec) and bool(self.context.index.named(IGNORE_FILE))
        return has_ignore_file or bool(picked(spec, ("ignore", "include", "sparseCheckout", "prefix")))

    def _referred(self, owner: ObjectId, ref: Manifest, depth: int) -> Artifact:
        if depth > _DEEPEST:
            raise Unfollowable("its sources include each other in a loop")
        generated = ref.get("kind") == "ExternalArtifact" and self._generated(_id_of(owner, ref), depth)
        return generated or self._artifact(*self._resolve_or_assume(owner, ref, ""), depth)

    def _artifact(self, id: ObjectId, spec: Manifest, depth: int) -> Artifact:
        context, is_own = self.context, self._is_own(id, spec)
        place = {} if is_own else self._whole(id, spec)
        includes = [
            (self._referred(id, {"kind": "GitRepository", **section(item, "repository")}, depth + 1), item)
            for item in mappings(spec.get("include"))
        ]
        prefixes = [f"{plain_path(folder)}/" for folder in texts(spec.get("sparseCheckout"))]
        prefixes += [str(spec["prefix"])] if spec.get("prefix") else []
        context.note(context.tree, context.index.named(IGNORE_FILE) if is_own else ())

        def files() -> Files:
            tree = context.tree if is_own else _fetched(place, context)
            kept = kept_files(tree, context.files_of(tree), str(spec.get("ignore") or ""), prefixes)
            for included, item in includes:
                target = item.get("toPath") or section(item, "repository").get("name")
                kept |= moved(included.open(), plain_path(item.get("fromPath")), plain_path(target))
            return kept

        key = key_of(place, spec.get("ignore"), prefixes, [(included.key, item) for included, item in includes])
        return self._composed(key, not is_own or any(included.is_remote for included, _ in includes), files)

    def _whole(self, id: ObjectId, spec: Manifest) -> dict[str, Any]:
        if id.kind != "HelmChart":
            return _remote(id.kind, spec, "", "")
        source, its_spec = self.resolve(id, section(spec, "sourceRef"))
        return _remote(source.kind, its_spec, str(spec.get("chart") or ""), as_text(spec.get("version")))

    def _generated(self, id: ObjectId, depth: int) -> Artifact | None:
        for generator, manifest in self.context.find_all(ARTIFACT_GENERATOR).items():
            if generator.namespace == id.namespace:
                spec = section(manifest, "spec")
                source = partial(self._aliased, generator, spec, depth)
                for artifact in _artifacts_of(spec, source):
                    if artifact.get("name") == id.name:
                        return self._copies(mappings(artifact.get("copy")), source)
        return None

    def _aliased(self, generator: ObjectId, spec: Manifest, depth: int, alias: str) -> Artifact:
        for ref in mappings(spec.get("sources")):
            if ref.get("alias") == alias:
                return self._referred(generator, ref, depth + 1)
        raise Unfollowable(f"the ArtifactGenerator {generator.name} has no source with the alias {alias}")

    def _copies(self, operations: list[Manifest], source: Callable[[str], Artifact]) -> Artifact:
        aliases = sorted({str(operation.get("from")).removeprefix("@").partition("/")[0] for operation in operations})
        sources = {alias: source(alias) for alias in aliases}
        key = key_of(operations, [artifact.key for artifact in sources.values()])
        is_remote = any(artifact.is_remote for artifact in sources.values())
        return self._composed(key, is_remote, lambda: copied(operations, lambda alias: sources[alias].open()))

    def _composed(self, key: str, is_remote: bool, files: Callable[[], Files]) -> Artifact:
        memo, memo_key = self.context.build.memo, ("artifact", id(self.context.index), key)
        return Artifact(key, is_remote, lambda: memo.once(memo_key, lambda: ComposedTree(files())))


def _artifacts_of(spec: Manifest, source: Callable[[str], Artifact]) -> Iterator[Manifest]:
    artifacts = mappings(spec.get("artifacts"))
    if not spec.get("pathPattern"):
        return iter(artifacts)
    alias, _, pattern = str(spec["pathPattern"]).removeprefix("@").partition("/")
    return for_each_folder(artifacts, pattern, files_of(source(alias).open()))


def _id_of(owner: ObjectId, ref: Manifest) -> ObjectId:
    if not ref.get("kind") or not ref.get("name"):
        raise Unfollowable("it names no source")
    return ObjectId(SOURCES, str(ref["kind"]), str(ref.get("namespace") or owner.namespace), str(ref["name"]))


def _revision(spec: Manifest) -> str:
    ref = section(spec, "ref")
    return next((str(ref[key]) for key in ("commit", "digest", "name", "semver", "tag", "branch") if ref.get(key)), "")


def _fetched(place: dict[str, Any], context: Context) -> Tree:
    try:
        remote = read_source(place, ("source",)).remote
    except Fault as fault:
        raise Unfollowable(str(fault)) from None
    assert remote is not None
    return fetch(remote, context.build).tree


def _remote(kind: str, spec: Manifest, path: str, version: str) -> dict[str, Any]:
    url, ref, insecure = str(spec.get("url") or ""), section(spec, "ref"), picked(spec, ["insecure"])
    if kind == "HelmRepository":
        return {"helm": {"repo": url, "chart": path, **given({"version": version.strip("*") and version}), **insecure}}
    path, revision = plain_path(path), _revision(spec)
    if kind == "GitRepository":
        return {"git": given({"url": url, "ref": revision or "master", "path": path})}
    if kind == "OCIRepository" and ref.get("semver") and not ref.get("digest"):
        return {
            "oci": given({"ref": url, "semver": revision, "path": path, **picked(ref, ["semverFilter"]), **insecure})
        }
    if kind == "OCIRepository":
        reference = f"{url}{'@' if ref.get('digest') else ':'}{revision or 'latest'}"
        return {"oci": given({"ref": reference, "path": path, **insecure})}
    if kind == "Bucket" and spec.get("provider") in (None, "generic", "aws"):
        endpoint = f"{'http' if insecure else 'https'}://{spec.get('endpoint')}"
        return {
            "s3": given(
                {"bucket": spec.get("bucketName"), "endpoint": endpoint, "prefix": path, **picked(spec, ["region"])}
            )
        }
    raise Unfollowable(f"a source of the kind {kind}{' from that provider' * (kind == 'Bucket')} is not followed")
