"""Our values are msgspec Structs. They are declared like dataclasses, but cost almost nothing at start-up."""

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    # mypy checks the names and types of the changes only for this one.
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["Confidential", "replace"]


class Confidential(Struct, frozen=True):
    """Holds a credential, which no traceback or log may show."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"
