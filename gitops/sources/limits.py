"""Bounds on input, so that a hostile or mistaken file is refused before it exhausts the machine."""

from gitops.errors import SourceError

MAX_FILE_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_NODES = 5_000_000
MAX_ARCHIVE_BYTES = 2 * 2**30
MAX_ARCHIVE_FILES = 200_000

TOO_LARGE = "the file is larger than the limit of 64 MiB"
TOO_DEEP = f"the document nests deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_NODES = "the document is larger than the limit of 5 million nodes, with its aliases expanded"
TOO_MUCH_TEXT = "the document is larger than the limit of 64 MiB, with its aliases expanded"


def check_archive(files: int = 0, size: int = 0) -> None:
    if files > MAX_ARCHIVE_FILES:
        raise SourceError("it holds more than the limit of 200,000 files")
    if size > MAX_ARCHIVE_BYTES:
        raise SourceError("it unpacks to more than the limit of 2 GiB")
