"""Calls an Asset's webhooks. Nothing is uploaded until every webhook has accepted every file. See docs/assets.md."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any, TypeVar

import msgspec
import urllib3
from msgspec import Struct

from gitops.assets.payload import Content, Webhook, digest_of
from gitops.core import threads
from gitops.core.network import cause_of
from gitops.errors import ObjectError, SourceError
from gitops.sources.checkout import FolderTree
from gitops.sources.remote.login import Login
from gitops.sources.remote.web import pool_for
from gitops.version import __version__

T = TypeVar("T")

BATCH_BYTES, BATCH_FILES = 4 * 2**20, 500
_MAX_ANSWER_BYTES, _MAX_METADATA_BYTES, _MAX_MESSAGE = 256 * 2**20, 16 * 2**10, 2000
# In the order in which the types run.
_REASONS = {"mutate": "MutationFailed", "validate": "ValidationFailed", "metadata": "MetadataFailed"}


class _WebhookFile(Struct):
    path: str
    content: bytes


class _ValidateAnswer(Struct):
    pass


class _MutateAnswer(Struct):
    files: list[_WebhookFile] | None = None


class _MetadataAnswer(Struct):
    metadata: dict[str, dict[str, Any]] | None = None


def run_webhooks(
    asset: str, webhooks: Sequence[Webhook], given: Mapping[str, Content], scratch: Path, stop: threading.Event
) -> tuple[dict[str, Content], dict[str, dict[str, Any]]]:
    """Returns the files to publish, and their metadata. Mutated files are written to `scratch`."""
    files, metadata, tree = dict(given), dict[str, dict[str, Any]](), FolderTree(scratch)
    for webhook in sorted(webhooks, key=lambda webhook: list(_REASONS).index(webhook.type)):
        try:
            for batch in _batches(dict(files)):
                if stop.is_set():
                    raise ObjectError("the run was interrupted", "Stopped")
                answer, sent = _post(webhook, asset, batch), {file.path for file in batch}
                if webhook.type == "mutate":
                    for file in _decoded(answer, _MutateAnswer).files or ():
                        (scratch / (path := os.urandom(12).hex())).write_bytes(file.content)
                        files[_require_sent(file.path, sent)] = Content(tree, path, digest_of(tree, path))
                elif webhook.type == "metadata":
                    for name, more in (_decoded(answer, _MetadataAnswer).metadata or {}).items():
                        metadata.setdefault(_require_sent(name, sent), {}).update(more)
                        if len(msgspec.json.encode(metadata[name])) > _MAX_METADATA_BYTES:
                            raise SourceError(f"gave {name} more than {_MAX_METADATA_BYTES // 2**10} KiB of metadata")
                else:
                    _decoded(answer, _ValidateAnswer)
        except SourceError as error:
            raise ObjectError(f"{webhook} {error}", _REASONS[webhook.type]) from None
        except OSError as error:
            message = f"the answer of {webhook} cannot be kept: {error.strerror}"
            raise ObjectError(message, _REASONS[webhook.type]) from None
    return files, metadata


def _batches(files: Mapping[str, Content]) -> Iterator[list[_WebhookFile]]:
    batch, size = list[_WebhookFile](), 0
    for name in sorted(files):
        try:
            data = files[name].tree.read(files[name].path)
        except SourceError as error:
            raise SourceError(f"cannot be sent {name}: {error}") from None
        if batch and (size + len(data) > BATCH_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, size = [], 0
        batch.append(_WebhookFile(name, data))
        size += len(data)
    if batch:
        yield batch


def _post(webhook: Webhook, asset: str, batch: Sequence[_WebhookFile]) -> bytes:
    """The timeout covers the whole exchange, so a server that answers slowly cannot extend it."""
    body = msgspec.json.encode({"asset": asset, "parameters": webhook.parameters, "files": batch})
    answers: Queue[tuple[int, bytes] | Exception] = Queue()
    threads.start("webhook", lambda: answers.put(_exchange(webhook, body)))
    try:
        answer = answers.get(timeout=webhook.timeout)
    except Empty:
        raise SourceError(f"did not answer within {webhook.timeout:g}s") from None
    if isinstance(answer, Exception):
        raise SourceError(f"cannot be reached: {cause_of(answer)}")
    status, data = answer
    if len(data) > _MAX_ANSWER_BYTES:
        raise SourceError(f"answered with more than {_MAX_ANSWER_BYTES // 2**20} MiB")
    if status == 200:
        return data
    message = data.decode(errors="replace")
    with suppress(msgspec.DecodeError, KeyError, TypeError, UnicodeError, RecursionError):
        message = str(msgspec.json.decode(data)["message"])
    verdict = "refused it" if status == 422 else f"answered with status {status}"
    raise SourceError(f"{verdict}: {message.strip()[:_MAX_MESSAGE]}".removesuffix(": "))


def _exchange(webhook: Webhook, body: bytes) -> tuple[int, bytes] | Exception:
    try:
        headers = {"Content-Type": "application/json", "User-Agent": f"gitops/{__version__}"}
        headers |= {"Authorization": login} if (login := Login().for_url(webhook.url)) else {}
        with pool_for(webhook.url) as pool:
            response = pool.request(
                "POST",
                webhook.url,
                body=body,
                headers=headers,
                redirect=False,
                retries=False,
                timeout=webhook.timeout + 1,
                preload_content=False,
            )
            return response.status, response.read(_MAX_ANSWER_BYTES + 1)
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        return error


def _decoded(answer: bytes, form: type[T]) -> T:
    try:
        return msgspec.json.decode(answer.strip() or b"{}", type=form)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SourceError(f"gave an answer that makes no sense: {error}") from None


def _require_sent(name: str, sent: set[str]) -> str:
    if name not in sent:
        raise SourceError(f"answered with the path {name[:200]}, which is outside the files that it was sent")
    return name
