"""The page's files, and the JSON that its script asks for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from importlib.resources import files

from gitops.core.masking import masked
from gitops.core.structs import replace
from gitops.errors import GitopsError, UsageError
from gitops.inventory.history import joined_histories
from gitops.model import ASSET, InstanceKey
from gitops.report.documents import Json
from gitops.report.status import history_document, status_document
from gitops.report.text import change_lines
from gitops.report.values import as_yaml
from gitops.report.why import why_sections
from gitops.status.cluster_view import ClusterView, ObjectView
from gitops.status.network import around, network_of
from gitops.status.why import why
from gitops.watch.endpoints import Request, Response
from gitops.watch.state import WatchState
from gitops.web.access import PageAccess
from gitops.web.layout import lay_out
from gitops.web.live_views import LiveViews, PageView

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "graph", "dom")},
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MAX_RESULTS, _MAX_MANIFEST = 50, 100_000


class Page:
    def __init__(self, state: WatchState, environment: Mapping[str, str]) -> None:
        self._state, self._access, self.live_views = state, PageAccess(environment), LiveViews(state)
        self._routes = {
            "/api/status": self._status,
            "/api/graph": _graph,
            "/api/object": _object,
            "/api/search": _search,
            "/api/history": _history,
        }

    def __call__(self, request: Request) -> Response | None:
        if request.path not in _FILES and request.path not in self._routes:
            return None
        response = self._access.check(request) or self._respond(request)
        return replace(response, headers={**_HEADERS, **response.headers})

    def _respond(self, request: Request) -> Response:
        if request.path in _FILES:
            name, kind = _FILES[request.path]
            return Response(200, files(__package__).joinpath("static", name).read_bytes(), f"{kind}; charset=utf-8")
        latest, key = self.live_views.latest(), (request.path, *sorted(request.query.items()))
        # Every open tab repeats the same requests each second, so responses are cached until the view changes.
        if key not in latest.answers or request.path == "/api/status":
            try:
                status, document = 200, self._routes[request.path](latest, request.query)
            except GitopsError as error:
                status = 404 if isinstance(error, UsageError) else 502
                document = {"error": str(error)}
            latest.answers[key] = Response(status, json.dumps(document).encode(), "application/json")
        return latest.answers[key]

    def _status(self, latest: PageView, query: Mapping[str, str]) -> Json:
        fleet_view = latest.fleet_view
        document = status_document(fleet_view, latest.rows, self._state.destination.project_name, with_files=False)
        commit = next((view.cycle.project.source.commit for view in fleet_view.views), "")
        state = "loading" if not latest.is_complete else "live" if self._state.enforcing else "idle"
        return {**document, "commit": commit or None, "state": state}


def _graph(latest: PageView, query: Mapping[str, str]) -> Json:
    if "around" in query:
        view, node = _find(latest, query["around"])
        selected = [(view, around(view, node.id))]
    else:
        key = InstanceKey(query.get("app", ""), query.get("cluster", ""))
        selected = []
        for view in latest.fleet_view.views:
            keys = {
                instance.key
                for instance in view.context.desired.instances
                if instance.key == key or (key.app in instance.groups and key.cluster in ("", instance.key.cluster))
            }
            selected.append((view, [id for id, node in view.nodes.items() if node.instance in keys]))
    return lay_out(network_of(selected), int(query["page"]) if query.get("page", "").isdecimal() else 0)


def _object(latest: PageView, query: Mapping[str, str]) -> Json:
    view, node = _find(latest, query.get("id", ""))
    change = node.change or view.recent.get(node.id)
    resource = view.context.desired.graph.resources.get(node.id)
    manifest = resource.manifest if resource and node.id.group_kind != ASSET else None
    lines = change_lines(change) if change else ()
    return {
        "id": query["id"],
        "why": [[title, lines] for title, lines in why_sections(why(view, node)) if lines and title != "To do"],
        "diff": [[(text if text.strip() else "  ", colour) for text, colour in line] for line in lines],
        "isPending": node.change is not None,
        "manifest": as_yaml(masked(manifest))[:_MAX_MANIFEST] if manifest else None,
    }


def _search(latest: PageView, query: Mapping[str, str]) -> Json:
    words = query.get("q", "").lower().split()
    matches = []
    for view in latest.fleet_view.views:
        for id, node in view.nodes.items():
            name, health = str(view.shown(id)), node.object_health
            if all(word in f"{name} {node.instance.app} {health.status}".lower() for word in words):
                matches.append((node.id.name not in words, health.rank, name, health.status))
    found = [{"id": name, "health": status} for *_, name, status in sorted(matches)[:_MAX_RESULTS]]
    return {"total": len(matches), "found": found}


def _history(latest: PageView, query: Mapping[str, str]) -> Json:
    runs = (
        (view.cycle.cluster_ref.name, run)
        for view in latest.fleet_view.views
        for run in view.context.inventories.by_instance[InstanceKey()].history
    )
    return history_document(joined_histories(runs))


def _find(latest: PageView, text: str) -> tuple[ClusterView, ObjectView]:
    for view in latest.fleet_view.views:
        for id in (id for id in view.nodes if id.name in text and str(view.shown(id)) == text):
            return view, view.nodes[id]
    raise UsageError(f"{text} is no longer there.")
