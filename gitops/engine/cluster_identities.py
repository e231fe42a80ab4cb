"""Works out the clusters to visit, from the Clusters in Git and the stored cluster records. It does no I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from gitops.apps.spec import Cluster
from gitops.core.wording import listed
from gitops.inventory.cluster_records import Address, ClusterRecord
from gitops.project.cluster_ref import ClusterRef

HOME_IDENTITY = "home.cluster"  # No Cluster can have this name.


def address_of(cluster: Cluster, namespace: str) -> Address:
    if cluster.secret:
        return Address(cluster.context, f"{cluster.secret.namespace or namespace}/{cluster.secret.name}")
    return Address("" if cluster.is_home else cluster.context or cluster.name)


def recorded_identity(address: Address, records: Collection[ClusterRecord]) -> str:
    """The identity that this address pointed to last time. Empty if there is none, or more than one."""
    found = [record.identity for record in records if address in record.addresses.values()]
    return found[0] if len(found) == 1 else ""


def offline_identities(
    addresses: Mapping[str, Address], known: Mapping[str, Mapping[str, Address]], home: str | None
) -> dict[str, str]:
    """Identities for a state file or a review. A Cluster is matched by name, or else to a removed one by address."""
    by_name = {name: identity for identity, names in known.items() for name in names}
    vacant = {identity: names for identity, names in known.items() if addresses.keys().isdisjoint(names)}
    found = {}
    for name, address in addresses.items():
        if address in (Address(), Address(home or "")):
            found[name] = HOME_IDENTITY
        elif name in by_name and by_name[name] != HOME_IDENTITY:
            found[name] = by_name[name]
        elif identity := next((key for key, names in vacant.items() if address in names.values()), ""):
            found[name] = identity
            del vacant[identity]
        else:
            found[name] = next(key for n in range(len(known) + 1) if (key := f"{name}.{n}" if n else name) not in known)
    return found


def cluster_refs_of(
    addresses: Mapping[str, Address],
    identities: Mapping[str, str],
    with_apps: Collection[str],
    records: Mapping[str, ClusterRecord],
) -> list[ClusterRef]:
    """The home cluster comes first. A Cluster that has no Apps, and had none, is left out."""
    unidentified = frozenset(name for name in addresses if name in with_apps and not identities[name])
    names_of: dict[str, list[str]] = {identity: [] for identity in (HOME_IDENTITY, *records)}
    for name in sorted(addresses):
        if identities[name] and (name in with_apps or identities[name] in names_of):
            names_of.setdefault(identities[name], []).append(name)
    clusters = [ClusterRef(False, "", (name,), (), addresses[name]) for name in sorted(unidentified)]
    for identity, names in names_of.items():
        record = records.get(identity)
        earlier = record.addresses if record else {}
        former = tuple(name for name in earlier if name not in names)
        candidates = listed(sorted(unidentified.difference(record.distinct_from if record else ())), 3)
        hint = f"its Cluster may have been renamed to {candidates}, which has not been reached." if candidates else ""
        address = addresses[names[0]] if names else next(iter(earlier.values()), None)
        is_home = identity == HOME_IDENTITY
        clusters.append(ClusterRef(is_home, identity, tuple(names), former, address, unidentified, hint))
    return sorted(clusters, key=lambda cluster: cluster.name)
