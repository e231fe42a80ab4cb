"""Evaluates the Jsonnet request on standard input. It runs as a separate process, to limit its time and memory."""

from __future__ import annotations

import json
import posixpath
import sys

import rjsonnet


def main() -> None:
    request = json.load(sys.stdin.buffer)

    def load(folder: str, name: str) -> tuple[str, str]:
        imports = request["imports"].get(posixpath.normpath(folder).strip("/").removesuffix("."), {})
        if (path := imports.get(name)) is None:
            raise RuntimeError(f"{name} is not in the repository")
        return f"/{path}", request["files"][path]

    # Evaluate the file as an import, so that its own imports are relative to its folder.
    request["imports"].setdefault("", {})[""] = request["file"]
    try:
        output = rjsonnet.evaluate_snippet("/main", 'import ""', import_callback=load, **request["arguments"])
    except RuntimeError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(output.encode())


if __name__ == "__main__":
    main()
