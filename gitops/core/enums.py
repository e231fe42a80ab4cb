"""The base class of the enums whose members reach users of the Python API."""

from enum import StrEnum


class PlainStrEnum(StrEnum):
    """Its members look like plain strings to `repr`."""

    def __repr__(self) -> str:
        return repr(self.value)
