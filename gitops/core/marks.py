# ruff: noqa: I001  # FORWARD
from gitops.core.metadata import ANNOTATION_VALUES  # FORWARD
from gitops.core.metadata import BOOKKEEPING  # FORWARD
from gitops.core.metadata import CLUSTER  # FORWARD
from gitops.core.metadata import CREATE_ONLY  # FORWARD
from gitops.core.metadata import FIELD_MANAGER  # FORWARD
from gitops.core.metadata import GENERATED  # FORWARD
from gitops.core.metadata import GROUP  # FORWARD
from gitops.core.metadata import HIDDEN  # FORWARD
from gitops.core.metadata import OWNER  # FORWARD
from gitops.core.metadata import annotation  # FORWARD
from gitops.core.metadata import is_create_only  # FORWARD
from gitops.core.metadata import is_kept  # FORWARD
from gitops.core.metadata import with_annotation  # FORWARD
from gitops.core.metadata import without_generated  # FORWARD
from gitops.core.metadata import INVENTORY_PROJECT as RECORD_PROJECT  # FORWARD
from gitops.core.metadata import INVENTORY_ROLE as RECORD_ROLE  # FORWARD
from gitops.core.metadata import owner_project as marked_project  # FORWARD
from gitops.core.metadata import with_owner as with_mark  # FORWARD

__all__ = ["ANNOTATION_VALUES", "BOOKKEEPING", "CLUSTER", "CREATE_ONLY", "FIELD_MANAGER"]  # FORWARD
__all__ += ["GENERATED", "GROUP", "HIDDEN", "OWNER", "RECORD_PROJECT"]  # FORWARD
__all__ += ["RECORD_ROLE", "annotation", "is_create_only", "is_kept", "marked_project"]  # FORWARD
__all__ += ["with_annotation", "with_mark", "without_generated"]  # FORWARD
