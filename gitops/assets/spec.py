"""An Asset's `bucket` and `webhooks`. See docs/assets.md."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.core.network import shown
from gitops.model import Manifest
from gitops.sources import settings
from gitops.sources.cache import key_of
from gitops.sources.settings import Fault

STAGES = ("mutate", "validate", "metadata")


class Bucket(Struct, frozen=True, omit_defaults=True, rename="camel"):
    name: str
    endpoint: str = ""  # Empty for AWS.
    prefix: str = ""  # Empty, or ends in a slash.
    region: str = ""
    create: bool = False
    secret_ref: str = ""

    @property
    def place(self) -> tuple[str, str]:
        return self.endpoint, self.name

    @property
    def base_url(self) -> str:
        host = f"{self.name}.s3{self.region and f'.{self.region}'}.amazonaws.com"
        return f"{f'{self.endpoint}/{self.name}' if self.endpoint else f'https://{host}'}/{quote(self.prefix)}"


class Webhook(Struct, frozen=True):
    type: str
    url: str
    parameters: dict[str, Any]
    timeout: float

    def __str__(self) -> str:
        return f"the {self.type} webhook {shown(self.url)}"

    @property
    def summary(self) -> str:
        """Changes with all that could change its answer."""
        return f"{self.type} {shown(self.url)} ({key_of(self.url, self.parameters)[:8]})"


def base_url_of(manifest: Manifest) -> str:
    return msgspec.convert(manifest["spec"]["bucket"], Bucket).base_url


def read_bucket(value: Any, steps: Steps) -> Bucket:
    given = settings.mapping(value, steps, ("endpoint", "name", "prefix", "region", "create", "secretRef"))

    def part(key: str) -> str:
        return settings.text(given[key], (*steps, key)) if given.get(key) not in (None, "") else ""

    name, prefix = settings.text(given.get("name"), (*steps, "name")), part("prefix").strip("/")
    if not re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII):
        raise Fault((*steps, "name"), f"{name} is not the name of a bucket")
    if prefix and not {"", ".", ".."}.isdisjoint(prefix.split("/")):
        raise Fault((*steps, "prefix"), "a prefix may hold no //, . or ..")
    if "@" in (endpoint := part("endpoint") and _url(given["endpoint"], (*steps, "endpoint")).rstrip("/")):
        raise Fault((*steps, "endpoint"), "an endpoint holds no credentials. Name a Secret in secretRef")
    if not re.fullmatch(r"([^/]+/)?[^/]+|", part("secretRef")):
        raise Fault((*steps, "secretRef"), "secretRef must be NAMESPACE/NAME")
    create = settings.switch(given.get("create", False), (*steps, "create"))
    return Bucket(name, endpoint, prefix and f"{prefix}/", part("region"), create, part("secretRef"))


def read_webhook(value: Any, steps: Steps) -> Webhook:
    given = settings.mapping(value, steps, ("type", "url", "parameters", "timeout"))
    if given.get("type") not in STAGES:
        raise Fault((*steps, "type"), f"type must be one of {', '.join(STAGES)}")
    return Webhook(
        given["type"],
        _url(given.get("url"), (*steps, "url")),
        settings.mapping(given.get("parameters") or {}, (*steps, "parameters")),
        settings.duration(given.get("timeout", 30), (*steps, "timeout")),
    )


def _url(value: Any, steps: Steps) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", settings.text(value, steps)):
        raise Fault(steps, f"{show(steps)} must be an http or https URL")
    return str(value)
