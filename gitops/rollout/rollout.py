"""What the rules need to know of one instance."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from gitops.model import InstanceKey
from gitops.rollout.controls import Controls
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import Approval, Progress, salted


class Rollout(Struct, frozen=True):
    project: str
    key: InstanceKey
    controls: Controls
    content: bytes  # A digest of what Git has for the instance.
    salt: str  # Of its inventory.
    progress: Progress | None
    pin: VersionPin | None = None

    @property
    def digest(self) -> str:
        return salted(self.content, self.salt)

    def approval_in(self, approvals: Iterable[Approval]) -> Approval | None:
        for approval in approvals:
            is_ours = (approval.app, approval.cluster) == self.key
            if is_ours and approval.digest == salted(self.content, approval.salt):
                return approval
        return None


def approve_command(project: str, key: InstanceKey) -> str:
    return f"gitops approve {str(key) or project}"
