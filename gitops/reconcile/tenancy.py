"""What a tenant's App may do: the account that it acts as, and the limits of `allow`. See docs/tenants.md."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from gitops.core.wording import listed
from gitops.model import NAMESPACE, Manifest, ObjectId
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, ROLES

ACCOUNT_KINDS = frozenset({ACCOUNT, NAMESPACE, *ROLES, *BINDINGS})  # What gives an account its rights.
LACKS_RIGHT = "lacks a right"  # In the message for a request that RBAC has denied.
OWN_FILES = "./"  # Starts a pattern of `allow.sources` that is for a path in the repository itself.
_PARENT_STEP = re.compile(r"[/:\\](\.|%2e){2}([/\\]|%2f|$)", re.IGNORECASE)


class Allow(Struct, frozen=True, rename="camel"):
    """Each item is a glob, and one that starts with `!` forbids. None allows anything."""

    namespaces: tuple[str, ...] | None = None
    cluster_kinds: tuple[str, ...] = ()
    kinds: tuple[str, ...] | None = None
    sources: tuple[str, ...] | None = None


class Limit(Struct, frozen=True):
    allow: Allow
    owner: str  # Who sets it, such as `App team-a`.
    covers_namespaces: bool = True  # `allow.namespaces` also limits the names of Namespaces. In Argo CD it does not.

    def refusal(self, key: str, globs: Sequence[str] | None, what: str, name: str) -> str:
        if globs is None or is_allowed(name, globs):
            return ""
        return f"{self.owner} does not allow {what} {name} (allow.{key}: {listed(globs, 5) or 'none'})"


class Tenancy(Struct, frozen=True):
    name: str  # The outermost App that has an account or limits.
    account: str = ""  # `NAMESPACE/NAME`.
    limits: tuple[Limit, ...] = ()  # Its own, and those of its groups. All apply.
    homes: tuple[str, ...] = ()  # The namespaces that count as its own if no limit lists any.
    folders: tuple[str, ...] | None = None  # The only ones that it may read in the repository. None means all.
    has_own_keys: bool = False  # It may decrypt with the SOPS keys of whoever runs gitops.
    is_self_declared: bool = False  # The App's spec is in the tenant's files, and so is not trusted.
    no_remote_bases: bool = False  # Its kustomizations may name only files of its own source.

    def refusal_of(self, id: ObjectId) -> str:
        """Why it may not deploy the object, or ""."""
        kind = f"{id.kind}.{id.group}" if id.group else id.kind
        is_named = id.group_kind == NAMESPACE and any(limit.covers_namespaces for limit in self.limits)
        namespace = id.name if is_named else id.namespace
        for limit in self.limits:
            if id.namespace:
                refusal = limit.refusal("kinds", limit.allow.kinds, "the kind", kind)
            else:
                refusal = limit.refusal("clusterKinds", limit.allow.cluster_kinds, "the cluster-scoped kind", kind)
            if refusal:
                return refusal
        return self.refusal_in(namespace) if namespace else ""

    def refusal_in(self, namespace: str) -> str:
        refusals = (
            each.refusal("namespaces", each.allow.namespaces, "the namespace", namespace) for each in self.limits
        )
        return next(filter(None, refusals), "")

    def refusal_to_fetch(self, url: str, is_local: bool = False) -> str:
        """A repository on this machine must be listed."""
        is_listed = False
        for limit in self.limits:
            if limit.allow.sources is not None:
                is_listed = True
                if _PARENT_STEP.search(url):
                    return f"the address {url} has a .. in it"
                if refusal := limit.refusal("sources", limit.allow.sources, "the source", url):
                    return refusal
        return f"{url} is on this machine, and allow.sources does not list it" if is_local and not is_listed else ""

    def may_read(self, name: str) -> bool:
        """`name` is that of a file in the repository, relative to `gitops.yaml`."""
        if self.folders is None or any(f"{name}/".startswith(f"{folder}/") for folder in self.folders):
            return True
        lists = [limit.allow.sources for limit in self.limits if limit.allow.sources is not None]
        globs = ([glob for glob in each if glob.removeprefix("!").startswith(OWN_FILES)] for each in lists)
        return bool(lists) and all(is_allowed(OWN_FILES + name, each) for each in globs)

    def owns(self, namespace: str) -> bool:
        """Whether the Secrets and ConfigMaps there are its own to read, and to offer to other Apps."""
        if any(limit.allow.namespaces is not None for limit in self.limits) or not self.account:
            return not self.refusal_in(namespace)
        return namespace in self.homes


def is_allowed(name: str, globs: Sequence[str]) -> bool:
    if any(glob.startswith("!") and fnmatchcase(name, glob[1:]) for glob in globs):
        return False
    return any(fnmatchcase(name, glob) for glob in globs if not glob.startswith("!"))


def user_of(account: str) -> str:
    return f"system:serviceaccount:{account.replace('/', ':')}"


def names_of(account: str) -> set[str]:
    """The user and the groups by which a binding can give the account a right."""
    namespace = account.partition("/")[0]
    return {user_of(account), f"system:serviceaccounts:{namespace}", "system:serviceaccounts", "system:authenticated"}


def subjects_of(binding: Manifest) -> set[str]:
    """The users and groups that get its role."""
    names = set()
    for subject in binding.get("subjects") or ():
        if subject.get("kind") == "ServiceAccount":
            namespace = subject.get("namespace") or binding["metadata"].get("namespace")
            names.add(user_of(f"{namespace}/{subject.get('name')}"))
        else:
            names.add(subject.get("name"))
    return names
