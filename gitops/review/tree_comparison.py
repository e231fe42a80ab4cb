"""One entry point at the base and at the head: what the change affects in it, and the pairs to plan."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.compat.groupings import groupings_of
from gitops.compat.named_paths import possible_inputs
from gitops.compat.nodes import Node
from gitops.compat.objects import KUSTOMIZATION
from gitops.compat.pruning import Pruning
from gitops.compat.survey import Followed
from gitops.core.fieldpath import leaves
from gitops.core.structs import replace
from gitops.errors import UNAVAILABLE, Problem
from gitops.model import CONFIG_MAP, PVC, SECRET, SERVICE, InstanceKey, Manifest, ObjectId, Origin, same
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.graph.references import ACCOUNT
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.changed_files import ChangedFiles
from gitops.review.pairs import Pair
from gitops.sources.build_context import Omit
from gitops.sources.tree import is_within

_NO_INPUT = re.compile(r"\.md$|^\.")
_REFERRED_TO = frozenset({CONFIG_MAP, SECRET, PVC, SERVICE, ACCOUNT})


class TreeComparison:
    def __init__(self, followed: Followed, changed: ChangedFiles, on_rendered: Callable[[DeployTree], None]) -> None:
        self.root, self.name, self.changed = followed.root, followed.root.name, changed
        self.old, self.new = followed.trees
        # Why a node was rendered without any of its remote parts, at both commits.
        self.without_remotes: dict[InstanceKey, Problem] = {}
        self._on_rendered = on_rendered
        self._destinations: Collection[str] | None = None

    @property
    def trees(self) -> list[DeployTree]:
        return [tree for tree in (self.old, self.new) if tree]

    @property
    def nodes(self) -> list[Node]:
        return [node for tree in self.trees for node in tree.nodes.values()]

    @property
    def keys(self) -> list[InstanceKey]:
        return [key for key in dict.fromkeys(node.key for node in self.nodes) if self.is_chosen(key)]

    @property
    def names(self) -> set[str]:
        """What `--only` may call it, or one of its destinations."""
        return {*self._own_names, *(node.key.cluster or "in-cluster" for node in self.nodes)}

    def choose(self, only: Sequence[str]) -> None:
        names = {name.removeprefix("@") for name in only}
        if names and names.isdisjoint(self._own_names):
            self._destinations = {"" if name == "in-cluster" else name for name in names}

    def is_chosen(self, key: InstanceKey) -> bool:
        return self._destinations is None or key.cluster in self._destinations

    def at(self, key: InstanceKey) -> tuple[Node | None, Node | None]:
        return self.old.nodes.get(key) if self.old else None, self.new.nodes.get(key) if self.new else None

    def is_affected(self, key: InstanceKey) -> bool:
        old, new = self.at(key)
        if old is None or new is None or self.is_redefined(key):
            return True
        # A link that now leads elsewhere shows in which files are read.
        is_relinked = old.files != new.files and not (old.problem or new.problem)
        return is_relinked or any(path in self.changed for path in old.files | new.files) or bool(self.suspects(key))

    def suspects(self, key: InstanceKey) -> list[str]:
        """The changed files that a deployer may read besides those that it is known to."""
        nodes, places = [node for node in self.at(key) if node], set[str]()
        for node in nodes:
            is_untranslated = node.problem and node.app is None and node.id
            places |= possible_inputs(node.document.manifest, node.context.index) if is_untranslated else set()
            places |= node.context.plugin_inputs
        known = set[str]().union(*(node.files for node in nodes if not node.problem))
        paths = (
            (path for path in self.changed.paths if path not in known and not _NO_INPUT.search(path)) if places else ()
        )
        return [path for path in paths if any(is_within(path, place) for place in places)]

    def render_affected(self) -> bool:
        """What is rendered may change, or name, still more. False if the change affects nothing here."""
        if not any(map(self.is_affected, self.keys)):
            return False
        for tree in self.trees:
            tree.render_leaves()
            self._on_rendered(tree)
        while (
            self._request(list(filter(self.is_affected, self.keys)))
            or self._request(self._possible_providers())
            or self._request(self._naming_what_changed())
            or self._omit_alike()
        ):
            pass
        return True

    def render_in(self, namespaces: Collection[str]) -> bool:
        keys = [
            node.key
            for node in self.nodes
            if node.app and node.app.namespace in namespaces and self.is_chosen(node.key)
        ]
        is_rendered = self._request(keys)
        return self._omit_alike() or is_rendered

    def is_repaired(self, key: InstanceKey) -> bool:
        """It was broken at the base, so all that it renders now shows as new."""
        old, new = self.at(key)
        return bool(
            old and old.problem and old.problem.reason not in UNAVAILABLE and new and new.part and self.is_affected(key)
        )

    def left_out(self) -> set[InstanceKey]:
        """What cannot be followed at one commit is left out at both, or its objects would seem to come or go."""
        failed = {node.key for node in self.nodes if node.problem and not self.is_repaired(node.key)}
        hidden = {key for failure in failed for key in self.hidden_by(failure)}
        return hidden | {node.key for node in self.nodes if not self.is_chosen(node.key)}

    def hidden_by(self, failure: InstanceKey) -> set[InstanceKey]:
        """The node and all below it. Also its Application's other sources, if they may have changed places with it."""
        keys = {failure}
        if self.is_redefined(failure):
            siblings = (
                node.key for node in self.nodes if node.key.app.partition("#")[0] == failure.app.partition("#")[0]
            )
            keys.update(filter(self.is_redefined, siblings))
        for tree in self.trees:
            # A parent comes before its children.
            for key, parent in tree.parents.items():
                keys.update([key] if parent in keys else ())
        return keys

    def redact(self, text: str) -> str:
        for tree in self.trees:
            text = tree.redact(text)
        return text

    def pairs(self, base: Project, head: Project) -> Iterator[Pair]:
        for grouping in groupings_of([self.old, self.new], self.left_out()):
            if affected := {InstanceKey(key.app) for key in grouping.keys if self.is_affected(key)}:
                expansions = grouping.expansion(0, base), grouping.expansion(1, head)
                for part in expansions[1].parts:
                    warnings = part.contents.warnings if part.key in affected else ()
                    part.contents.warnings = [notice for notice in warnings if notice.reason != "UndefinedVariable"]
                earlier = desired_of(expansions[0], builtin_kinds(), Origin("", base.namespace))[0]
                pruning = {InstanceKey(key.app): self._pruning(key) for key in grouping.keys}
                yield Pair(
                    grouping.name(self.name), expansions, (base.namespace, head.namespace), earlier, [], pruning=pruning
                )

    @property
    def _own_names(self) -> set[str]:
        return {self.name, posixpath.basename(self.name)} - {""}

    def is_redefined(self, key: InstanceKey) -> bool:
        old, new = self.at(key)
        if old is None or new is None:
            return True
        # Files that cannot be read at one commit can make the same deployer look like another App.
        is_same = (old.problem or new.problem) and old.manifests_read == new.manifests_read
        return not is_same and old.fingerprint != new.fingerprint

    def _pruning(self, key: InstanceKey) -> Pruning:
        old, new = self.at(key)
        if new:
            return new.translation.pruning
        assert old is not None and self.old is not None
        pruning = old.translation.pruning
        if key == TOP:
            return pruning
        if staying := [node for node in (self.new.nodes.values() if self.new else ()) if node.id == old.id]:
            # It has lost a source, or has another destination. No tool goes back to clean up the old cluster.
            here = (node.translation.pruning for node in staying if node.key.cluster == key.cluster)
            return next(here, replace(pruning, prunes=False))
        is_deleted = self._pruning(self.old.parents[key]).deletes(old.document)
        return replace(pruning, is_removed=True, cascades=pruning.cascades and is_deleted)

    def _request(self, keys: Collection[InstanceKey], omit: Omit = Omit.UNAVAILABLE) -> bool:
        is_news = False
        for tree in self.trees:
            if tree.request(keys, omit):
                is_news = True
                self._on_rendered(tree)
        return is_news

    def _possible_providers(self) -> list[InstanceKey]:
        """An object that an affected deployer lacks may come from a Kustomization of another repository."""
        affected = (node for node in self.nodes if (node.problem or node.missing) and self.is_affected(node.key))
        if not any(query.name and not answer for node in affected for query, answer in node.context.answers.items()):
            return []
        return [node.key for node in self.nodes if node.id and node.id.group_kind == KUSTOMIZATION]

    def _naming_what_changed(self) -> list[InstanceKey]:
        """A chart that has not changed may still refer to something that goes or changes, if its values name that."""
        old, new = _objects_of(self.old), _objects_of(self.new)
        names = {id.name for id, manifest in old.items() if not same(manifest, new.get(id))}
        waiting = (
            node for node in self.nodes if names and not node.part and not node.problem and self.is_chosen(node.key)
        )
        return [node.key for node in waiting if node.app and not names.isdisjoint(map(str, leaves(node.app.values)))]

    def _omit_alike(self) -> bool:
        """If a remote part is unavailable at only one commit, its objects would seem to come or go."""
        keys = []
        for key in self.keys:
            old, new = self.at(key)
            if old and new and old.part and new.part and key not in self.without_remotes:
                lacking = [
                    [omission.problem for omission in part.omitted if omission.problem] for part in (old.part, new.part)
                ]
                if [problem.cause for problem in lacking[0]] != [problem.cause for problem in lacking[1]]:
                    self.without_remotes[key] = (lacking[1] or lacking[0])[0]
                    keys.append(key)
        return self._request(keys, Omit.REMOTES)


def _objects_of(tree: DeployTree | None) -> dict[ObjectId, Manifest]:
    manifests = (manifest for node in (tree.nodes.values() if tree else ()) for manifest, _ in node.documents)
    return {ObjectId.of(manifest): manifest for manifest in manifests if ("", manifest["kind"]) in _REFERRED_TO}
