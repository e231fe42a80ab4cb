"""Bounds on input, so that a hostile or mistaken file is refused before it exhausts the machine."""

from gitops.errors import SourceError

MAX_FILE_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_NODES = 5_000_000
# Aliases may add this many nodes for each byte of a file. Beyond that, all files of a source share an allowance, which
# is smaller for the files that Helm or kustomize will read, since they need far more memory for each node.
ALIASED_PER_BYTE, MAX_ALIASED, MAX_ALIASED_FOR_PROGRAM = 10, 1_000_000, 100_000
MAX_ARCHIVE_BYTES = 2 * 2**30
MAX_ARCHIVE_FILES = 200_000

TOO_LARGE = "the file is larger than the limit of 64 MiB"
TOO_DEEP = f"the document nests deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_NODES = "the document is larger than the limit of 5 million nodes, with its aliases expanded"
TOO_MANY_ALIASES = "YAML aliases expand this source to more than the limit. Repeat less, or use a template"
TOO_MUCH_TEXT = "the document is larger than the limit of 64 MiB, with its aliases expanded"


def check_archive(files: int = 0, size: int = 0) -> None:
    if files > MAX_ARCHIVE_FILES:
        raise SourceError("it holds more than the limit of 200,000 files")
    if size > MAX_ARCHIVE_BYTES:
        raise SourceError("it unpacks to more than the limit of 2 GiB")
