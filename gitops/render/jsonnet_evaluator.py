"""Evaluates the Jsonnet request on standard input. It is a process of its own, to limit its time and memory."""

from __future__ import annotations

import json
import posixpath
import resource
import sys
from contextlib import suppress

import rjsonnet

_MOST_MEMORY = 4 * 2**30


def main() -> None:
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    request = json.load(sys.stdin.buffer)

    def load(folder: str, name: str) -> tuple[str, str]:
        if (
            path := request["imports"].get(posixpath.normpath(folder).strip("/").removesuffix("."), {}).get(name)
        ) is None:
            raise RuntimeError(f"{name} is not in the repository")
        return f"/{path}", request["files"][path]

    # As an import, the file has its own folder to import from.
    request["imports"].setdefault("", {})[""] = request["file"]
    try:
        output = rjsonnet.evaluate_snippet("/main", 'import ""', import_callback=load, **request["arguments"])
    except RuntimeError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(output.encode())


if __name__ == "__main__":
    main()
