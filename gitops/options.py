"""Everything that a caller can choose about a run. Each field is the flag of the same name."""

from __future__ import annotations

from os import PathLike

from msgspec import Struct

StrPath = str | PathLike[str]


class Options(Struct, frozen=True, kw_only=True):
    """None means what `gitops.yaml` says, or else the default."""

    ref: str | None = None
    path: str | None = None
    entry_point: str | None = None
    namespace: str | None = None
    offline: bool = False
    values: tuple[StrPath, ...] = ()
    release_name: str | None = None
    only: tuple[str, ...] = ()
    mirror: tuple[str, ...] = ()

    state: StrPath | None = None
    context: str | None = None
    cluster: bool = False
    kubeconfig: StrPath | None = None
    project: str | None = None
    record_namespace: str | None = None
    request_timeout: float = 60

    prune: bool = True
    allow_delete: bool = False
    orphan: bool = False
    allow_older: bool = False
    adopt: bool = False
    as_adopted: bool = False
    create_namespace: bool = False
    ignore_windows: bool = False
    refresh: bool = False
    predict: bool = False
    base: str | None = None
    rehearse: bool = False
    kube_version: str | None = None

    wait: bool = False
    timeout: float | None = None
    jobs: int = 32

    read_only: bool = False
    worktree: bool = False
    poll: bool = False
    interval: float = 30
    self_heal: bool | None = None
    shard: tuple[int, int] = (0, 1)
