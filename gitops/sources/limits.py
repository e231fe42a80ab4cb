"""Bounds on input, so that a hostile or mistaken file is refused before it exhausts the machine."""

MAX_FILE_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_NODES = 5_000_000

TOO_LARGE = "the file is larger than the limit of 64 MiB"
TOO_DEEP = f"the document nests deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_NODES = "the document is larger than the limit of 5 million nodes, with its aliases expanded"
TOO_MUCH_TEXT = "the document is larger than the limit of 64 MiB, with its aliases expanded"

MAX_ARCHIVE_BYTES = 2 * 2**30
MAX_ARCHIVE_FILES = 200_000

ARCHIVE_TOO_LARGE = "it unpacks to more than the limit of 2 GiB"
TOO_MANY_FILES = "it holds more than the limit of 200,000 files"
