"""Turns the bytes of data into text. A lenient decoder would silently change a password."""

from gitops.errors import SourceError


def decode(data: bytes, place: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"{place} is not valid UTF-8, in its line {line}") from None
