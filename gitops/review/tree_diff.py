"""Compares one entry point's deploy trees at the base and the head, and renders the nodes that the change affects."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from gitops.core.fieldpath import leaves
from gitops.core.masking import is_secret, secret_values
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import UNAVAILABLE, Problem
from gitops.model import InstanceKey, Manifest, ObjectId, Origin, same
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.flux.outcomes import reinstall_cause
from gitops.readers.leaves import EVERY_LEAF, Clue
from gitops.readers.nodes import Node, files_read
from gitops.readers.objects import HELM_RELEASE, KUSTOMIZATION
from gitops.readers.pruning import Pruning
from gitops.readers.root_finder import RootTrees
from gitops.readers.roots import possible_inputs
from gitops.reconcile.impact.view import REFERRED_KINDS
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review import clues
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Comparison
from gitops.review.rendering import ClusterGroup, cluster_groups, expansion_of
from gitops.sources.build_context import Omit
from gitops.sources.tree import is_within

_NEVER_AN_INPUT = re.compile(r"\.md$|^\.")


class TreeDiff:
    def __init__(self, entry: RootTrees, changed: ChangedFiles, only: set[str]) -> None:
        self.entry, self.name, self.changed = entry, entry.root.name, changed
        self.old, self.new = entry.by_commit
        self._relinked = clues.relinked([tree.index for tree in entry.trees]) if entry.trees else set()
        self.aliases = {self.name, posixpath.basename(self.name)} - {""}  # What `--only` may call the entry point.
        # The nodes that were rendered without any remote resource at both commits, and why.
        self.without_remotes: dict[InstanceKey, Problem] = {}
        self._destinations = {"" if name == "in-cluster" else name for name in only if only.isdisjoint(self.aliases)}

    @property
    def keys(self) -> list[InstanceKey]:
        return [key for key in dict.fromkeys(node.key for node in self.entry.nodes) if self.is_selected(key)]

    def is_selected(self, key: InstanceKey) -> bool:
        return not self._destinations or key.cluster in self._destinations

    def at(self, key: InstanceKey) -> tuple[Node | None, Node | None]:
        return self.old.nodes.get(key) if self.old else None, self.new.nodes.get(key) if self.new else None

    def is_redefined(self, key: InstanceKey) -> bool:
        """Whether the deployer, or an object that it reads, has changed."""
        old, new = self.at(key)
        if old is None or new is None:
            return True
        # A file that is unreadable at one commit can change the fingerprint of an unchanged deployer.
        is_same = (old.problem or new.problem) and old.manifests_read == new.manifests_read
        return not is_same and old.fingerprint != new.fingerprint

    def is_affected(self, key: InstanceKey) -> bool:
        old, new = self.at(key)
        if old is None or new is None or self.is_redefined(key):
            return True
        # A symbolic link with a new target changes which files are read.
        is_relinked = old.files != new.files and not (old.problem or new.problem)
        is_relinked |= any(is_within(path, target) for target in self._relinked for path in old.files | new.files)
        return is_relinked or any(path in self.changed for path in old.files | new.files) or bool(self.maybe_read(key))

    def is_repaired(self, key: InstanceKey) -> bool:
        """Whether the change fixes a node that was broken at the base. All its objects then show as new."""
        old, new = self.at(key)
        was_broken = old and old.problem and old.problem.reason not in UNAVAILABLE
        return bool(was_broken and new and new.rendered and self.is_affected(key))

    def maybe_read(self, key: InstanceKey) -> list[str]:
        """The changed files that a plugin or an untranslatable deployer may read, besides its known inputs."""
        nodes, inputs = [node for node in self.at(key) if node], set[str]()
        for node in nodes:
            inputs |= node.context.plugin_inputs
            if node.problem and node.app is None and node.id:
                inputs |= possible_inputs(node.document.manifest, node.context.index)
        if not inputs:
            return []
        known = files_read(node for node in nodes if not node.problem)
        paths = (path for path in self.changed.paths if path not in known and not _NEVER_AN_INPUT.search(path))
        return [path for path in paths if any(is_within(path, folder) for folder in inputs)]

    def affected_leaves(self) -> list[tuple[DeployTree, list[InstanceKey]]]:
        """The base has named all its remote resources by now, so both commits may be built at the same time."""
        keys = [node.key for node in self.entry.nodes if node.is_unbuilt_leaf and self.is_selected(node.key)]
        keys = list(filter(self.is_affected, dict.fromkeys(keys)))
        leaves = (
            (tree, [key for key in keys if key in tree.nodes and tree.nodes[key].leaf]) for tree in self.entry.trees
        )
        return [(tree, keys) for tree, keys in leaves if keys]

    def render_affected(self, find_uses: Callable[[Sequence[Node]], bool]) -> bool:
        """Repeats, because a render may change or reveal more nodes. Returns whether the change affects anything.

        `find_uses` looks for the base's uses of the remote sources that these nodes of the head are about to fetch.
        """
        self._align_leaves()
        if not any(map(self.is_affected, self.keys)):
            return False
        while self._render_more(find_uses):
            pass
        return True

    def _render_more(self, find_uses: Callable[[Sequence[Node]], bool]) -> bool:
        """Leaves come before charts, since an unbuilt one may hold the very HelmRelease that seems to come or go."""
        affected = list(filter(self.is_affected, self.keys))
        return (
            self._align_leaves()
            or self._request([key for key in affected if any(node and node.leaf for node in self.at(key))])
            or self._request_related(affected)
            or find_uses([new for _, new in map(self.at, affected) if new and _is_waiting(new)])
            or self._request(affected)
            or self._request(self._possible_providers(affected))
            or self._request_users()
            or self._align_omissions()
        )

    def request_leaves(self, wanted: Collection[Clue]) -> bool:
        has_built = [tree.request_leaves(wanted) for tree in self.entry.trees]
        if any(has_built):
            self._align_leaves()
        return any(has_built)

    def _request_related(self, affected: Sequence[InstanceKey]) -> bool:
        nodes, sides = self.entry.nodes, list(map(self.at, affected))
        if not any(node.is_unbuilt_leaf for node in nodes):
            return False
        wanted = {clue for old, new in sides for clue in clues.related_to(old, new)}
        if not all(old and new and old.translation.depends_on == new.translation.depends_on for old, new in sides):
            wanted.update(clues.dependencies(nodes))
        return self.request_leaves(wanted)

    def _align_leaves(self) -> bool:
        """A leaf that is built at one commit is built at both, or its objects would show as created or deleted."""
        built = {node.key for node in self.entry.nodes if node.rendered or node.problem}
        keys = [node.key for node in self.entry.nodes if node.is_unbuilt_leaf and node.key in built]
        if not (keys and self._request(keys, Omit.CHARTS)):
            return False
        self._align_leaves()  # Those builds may have needed further leaves.
        return True

    def render_affected_clusters(self) -> None:
        """For a rehearsal. Any chart may hold a CRD, a policy, a Namespace or a port that bears on the change."""
        clusters = {key.cluster for key in self.keys if self.is_affected(key)}
        while self._request([key for key in self.keys if key.cluster in clusters]) or self._align_omissions():
            pass

    def render_namespaces(self, namespaces: Collection[str]) -> bool:
        if not namespaces:
            return False
        self.request_leaves([Clue(namespace=namespace) for namespace in namespaces])
        keys = (node.key for node in self.entry.nodes if node.app and node.app.namespace in namespaces)
        has_rendered = self._request(list(filter(self.is_selected, keys)))
        self._align_leaves()
        return self._align_omissions() or has_rendered

    def left_out(self) -> set[InstanceKey]:
        """A node that fails at one commit is left out at both, or its objects would show as created or deleted."""
        failed = {node.key for node in self.entry.nodes if node.problem and not self.is_repaired(node.key)}
        hidden = {key for failure in failed for key in self.hidden_by(failure)}
        return hidden | {node.key for node in self.entry.nodes if not self.is_selected(node.key)}

    def hidden_by(self, failure: InstanceKey) -> set[InstanceKey]:
        """The failed node and its descendants."""
        keys = {failure}
        for tree in self.entry.trees:
            # A parent comes before its children.
            for key, parent in tree.parents.items():
                if parent in keys:
                    keys.add(key)
        return keys

    def redact(self, text: str) -> str:
        for tree in self.entry.trees:
            text = tree.redact(text)
        return text

    def comparisons(self, base: Project, head: Project) -> Iterator[Comparison]:
        for group in self._groups():
            if affected := {InstanceKey(key.app) for key in group.keys if self.is_affected(key)}:
                old, new = expansion_of(group.apps[0], base), expansion_of(group.apps[1], head)
                for app in new.apps:
                    warnings = app.contents.warnings if app.key in affected else ()
                    app.contents.warnings = [
                        notice for notice in warnings if notice.reason != WarningReason.UNDEFINED_VARIABLE
                    ]
                desired = desired_of(old, builtin_kinds(), Origin("", base.namespace))[0]
                pruning = {InstanceKey(key.app): self._pruning(key) for key in group.keys}
                words = (self.name, group.destination, group.conflicting and f"({group.conflicting})")
                yield Comparison(" ".join(filter(None, words)), (old, new), head.namespace, desired, pruning=pruning)

    def _groups(self) -> list[ClusterGroup]:
        """Once an affected node conflicts with another, its group depends on all the rest."""
        groups = cluster_groups([self.old, self.new], self.left_out())
        keys = (key for group in groups if group.conflicting for key in group.keys)
        if any(map(self.is_affected, keys)) and self.request_leaves([EVERY_LEAF]):
            return self._groups()
        return groups

    def _pruning(self, key: InstanceKey) -> Pruning:
        old, new = self.at(key)
        if new:
            pruning = new.translation.pruning
            return replace(pruning, reinstall=reinstall_cause(old, new), skips_crds=pruning.skips_crds and bool(old))
        assert old is not None and self.old is not None
        pruning = old.translation.pruning
        if key == TOP:
            return pruning
        if self.new and any(node.id == old.id for node in self.new.nodes.values()):
            # The deployer has a new destination. No tool cleans up the old cluster.
            return replace(pruning, prunes=False)
        is_deleted = self._pruning(self.old.parents[key]).deletes(old.document)
        return replace(pruning, is_removed=True, cascades=pruning.cascades and is_deleted)

    def _request(self, keys: Collection[InstanceKey], omit: Omit = Omit.UNAVAILABLE) -> bool:
        has_rendered = [tree.request(keys, omit) for tree in self.entry.trees]
        return any(has_rendered)

    def _possible_providers(self, affected: Sequence[InstanceKey]) -> list[InstanceKey]:
        """If an affected deployer lacks an object, a Kustomization of another repository may provide it."""
        lacking = (node for key in affected for node in self.at(key) if node and (node.problem or node.missing))
        if not any(query.name and not found for node in lacking for query, found in node.context.lookups.items()):
            return []
        return [node.key for node in self.entry.nodes if node.kind == KUSTOMIZATION and not node.is_unbuilt_leaf]

    def _request_users(self) -> bool:
        """Renders the charts whose values name an object that is changed or removed. They may refer to it."""
        old, new = _referenced_objects(self.old), _referenced_objects(self.new)
        if not (names := {id.name for id, manifest in old.items() if not same(manifest, new.get(id))}):
            return False
        holding_names = {id.name for id, manifest in old.items() if _names_any(manifest, names)}
        if self.request_leaves([Clue(HELM_RELEASE, name) for name in holding_names]):
            return True

        def is_user(node: Node) -> bool:
            inline = leaves([part.values for part in node.app.parts]) if node.app else ()
            read = node.context.objects_read if node.kind == HELM_RELEASE else ()
            return any(str(value) in names for value in inline) or any(each.id.name in holding_names for each in read)

        waiting = (node for node in self.entry.nodes if _is_waiting(node) and self.is_selected(node.key))
        return self._request([node.key for node in waiting if is_user(node)])

    def _align_omissions(self) -> bool:
        """If a remote resource is unavailable at only one commit, renders the node without remotes at both."""
        keys = []
        for key in self.keys:
            old, new = self.at(key)
            if old and new and old.rendered and new.rendered and key not in self.without_remotes:
                before, after = ([item.problem for item in node.omissions if item.problem] for node in (old, new))
                if [problem.cause for problem in before] != [problem.cause for problem in after]:
                    self.without_remotes[key] = (after or before)[0]
                    keys.append(key)
        return self._request(keys, Omit.REMOTES)


def _is_waiting(node: Node) -> bool:
    """Whether it, or one of its sources, has not been rendered yet."""
    return not (node.rendered or node.problem) or bool(node.app and node.app.sources and node.omissions)


def _referenced_objects(tree: DeployTree | None) -> dict[ObjectId, Manifest]:
    manifests = (manifest for node in (tree.nodes.values() if tree else ()) for manifest, _ in node.documents)
    return {ObjectId.of(manifest): manifest for manifest in manifests if ("", manifest["kind"]) in REFERRED_KINDS}


def _names_any(manifest: Manifest, names: set[str]) -> bool:
    """Whether it is a ConfigMap or a Secret whose data has one of the names as a word."""
    values = secret_values(manifest) if is_secret(manifest) else leaves(manifest.get("data"))
    texts = (text for text in values if isinstance(text, str))
    return any(name in text and name in re.findall(r"[\w.-]+", text) for text in texts for name in names)
