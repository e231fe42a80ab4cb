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


def on_record(address: Address, cluster_records: Collection[ClusterRecord]) -> str:
    """The identity that this address led to last time, unless that is in doubt."""
    found = [
        cluster_record.identity for cluster_record in cluster_records if address in cluster_record.addresses.values()
    ]
    return found[0] if len(found) == 1 else ""


def stand_ins(
    addresses: Mapping[str, Address], known: Mapping[str, Mapping[str, Address]], home: str | None
) -> dict[str, str]:
    """Where no cluster can be asked: a Cluster is the one of its name, or else the one that has left at its address."""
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
    busy: Collection[str],
    cluster_records: Mapping[str, ClusterRecord],
) -> list[ClusterRef]:
    """The home comes first. A Cluster that has no instance, and had none, is not visited."""
    unsure = frozenset(name for name in addresses if name in busy and not identities[name])
    members: dict[str, list[str]] = {HOME_IDENTITY: [], **{identity: [] for identity in cluster_records}}
    for name in sorted(addresses):
        if identities[name] and (name in busy or identities[name] in members):
            members.setdefault(identities[name], []).append(name)
    cluster_refs = [ClusterRef(False, "", (name,), (), addresses[name]) for name in sorted(unsure)]
    for identity, names in members.items():
        cluster_record = cluster_records.get(identity)
        earlier = cluster_record.addresses if cluster_record else {}
        former = tuple(name for name in earlier if name not in names)
        suspects = sorted(unsure.difference(cluster_record.beside if cluster_record else ()))
        doubt = (
            f"its Cluster may have been renamed to {listed(suspects, 3)}, which has not been reached."
            if suspects
            else ""
        )
        address = addresses[names[0]] if names else next(iter(earlier.values()), None)
        cluster_refs.append(
            ClusterRef(identity == HOME_IDENTITY, identity, tuple(names), former, address, unsure, doubt)
        )
    return sorted(cluster_refs, key=lambda cluster_ref: cluster_ref.name)
