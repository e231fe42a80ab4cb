"""The page's files, and the JSON that its script asks for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from hashlib import blake2b
from importlib.resources import files

from gitops.core.hidden_names import hide_names, without_names
from gitops.core.masking import masked
from gitops.core.secret_text import MASK
from gitops.core.structs import replace
from gitops.errors import GitopsError, TargetError, UsageError
from gitops.model import ASSET, InstanceKey
from gitops.report.documents import Json
from gitops.report.history import history_document
from gitops.report.status import status_document
from gitops.report.text import change_lines
from gitops.report.why import why_sections
from gitops.sources.yaml_writer import as_yaml
from gitops.status.cluster_view import ClusterView, ObjectView
from gitops.status.history import UNNAMED_HOME, history_of
from gitops.status.network import around, network_of
from gitops.status.object_names import spellings
from gitops.status.why import why
from gitops.watch.endpoints import Request, Response
from gitops.watch.status_board import Snapshot, StatusBoard
from gitops.web.access import PageAccess
from gitops.web.apps import app_document, grid_document
from gitops.web.layout import lay_out
from gitops.web.summary import summary_document

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "feed", "grid", "app", "views", "graph", "dom")
    },
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_RESULTS_PER_PAGE, _MAX_MANIFEST, _MAX_CACHED = 50, 100_000, 100


class Page:
    def __init__(self, board: StatusBoard, project: str, environment: Mapping[str, str]) -> None:
        self._board, self._project, self._access = board, project, PageAccess(environment, project)
        self._cached: tuple[Snapshot | None, dict[object, Response]] = None, {}
        self._routes = {
            "/api/status": self._status,
            "/api/fleet": self._fleet,
            "/api/app": self._app,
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
        snapshot, key = self._board.snapshot(), (request.path, *sorted(request.query.items()))
        # Every open tab repeats the same requests each second, so responses are cached until the snapshot changes.
        cached_for, answers = self._cached
        if cached_for is not snapshot or len(answers) > _MAX_CACHED:
            self._cached = snapshot, (answers := {})
        if key not in answers:
            answers[key] = self._answer(snapshot, request)
        answer = answers[key]
        if request.headers.get("If-None-Match", "").removeprefix("W/") == answer.headers["ETag"]:
            return replace(answer, status=304, body=b"")
        return answer

    def _answer(self, snapshot: Snapshot, request: Request) -> Response:
        try:
            status, document = 200, self._routes[request.path](snapshot, request.query)
        except GitopsError as error:
            status, document = 404 if isinstance(error, UsageError) else 502, {"error": str(error)}
        body = json.dumps(without_names(document), separators=(",", ":")).encode()
        return Response(status, body, "application/json", {"ETag": f'"{blake2b(body, digest_size=12).hexdigest()}"'})

    def _status(self, snapshot: Snapshot, query: Mapping[str, str]) -> Json:
        """What `gitops status -o json` prints, and more."""
        document = status_document(snapshot.fleet_view, snapshot.rows, self._project, with_files=False)
        return document | summary_document(snapshot, self._project)

    def _fleet(self, snapshot: Snapshot, query: Mapping[str, str]) -> Json:
        return (
            grid_document(snapshot)
            | summary_document(snapshot, self._project)
            | {"canSignOut": self._access.has_sign_in}
        )

    def _app(self, snapshot: Snapshot, query: Mapping[str, str]) -> Json:
        name, cluster = query.get("app", ""), query.get("cluster")
        # The script has only the names as they are shown.
        name = next((row.key.app for row in snapshot.rows if MASK in name and hide_names(row.key.app) == name), name)
        document = app_document(snapshot, self._project, name, "" if cluster == UNNAMED_HOME else cluster)
        if instance := document["instance"]:
            document["graph"] = _graph(snapshot, {**query, "app": name, "cluster": instance["cluster"] or ""})
        return document


def _graph(snapshot: Snapshot, query: Mapping[str, str]) -> Json:
    if "around" in query:
        view, node = _find(snapshot, query["around"])
        selected = [(view, around(view, node.id))]
    else:
        key = InstanceKey(query.get("app", ""), query.get("cluster", ""))
        views = snapshot.fleet_view.views
        selected = [
            (view, [id for id, node in view.nodes.items() if node.instance == key])
            for view in views
            if key in view.context.desired.by_key
        ]
    unfolded = query.get("open", "").split() if "fold" in query else None
    return lay_out(network_of(selected), _page_number(query), query.get("id", ""), unfolded)


def _object(snapshot: Snapshot, query: Mapping[str, str]) -> Json:
    view, node = _find(snapshot, query.get("id", ""))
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
        "doubt": next((cluster.doubt for cluster in snapshot.clusters if cluster.view is view), "") or None,
    }


def _search(snapshot: Snapshot, query: Mapping[str, str]) -> Json:
    words = query.get("q", "").lower().split()
    paths, matches = [word for word in words if "/" in word], []
    for view in snapshot.fleet_view.views:
        for id, node in view.nodes.items():
            shown, health = view.shown(id), node.object_health
            forms = spellings(shown) if paths else set()
            text = f"{shown} {node.instance.app} {health.status} {node.sync or ''} {node.mark} {' '.join(forms)}"
            text = hide_names(text).lower()
            if all(word in text for word in words):
                is_exact = id.name.lower() in words or not forms.isdisjoint(paths)
                matches.append((not is_exact, health.rank, not node.change, str(shown), health.status, node.mark))
    pages = max(1, -(-len(matches) // _RESULTS_PER_PAGE))
    page = min(_page_number(query) or 0, pages - 1)
    on_page = sorted(matches)[page * _RESULTS_PER_PAGE :][:_RESULTS_PER_PAGE]
    found = [{"id": name, "health": status, "mark": mark} for *_, name, status, mark in on_page]
    return {"total": len(matches), "found": found, "page": page, "pages": pages}


def _history(snapshot: Snapshot, query: Mapping[str, str]) -> Json:
    clusters = [(each.ref, each.inventories) for each in snapshot.clusters if each.inventories]
    return history_document(history_of(clusters))


def _page_number(query: Mapping[str, str]) -> int | None:
    return int(text[:9]) if (text := query.get("page", "")).isdecimal() else None


def _find(snapshot: Snapshot, text: str) -> tuple[ClusterView, ObjectView]:
    """An object is said to be gone only if its cluster's data is current."""
    for view in snapshot.fleet_view.views:
        for id in view.nodes:
            if MASK not in text and id.name not in text:
                continue
            if hide_names(str(view.shown(id))) == hide_names(text):
                return view, view.nodes[id]
    named = (c for c in snapshot.clusters if any(text.endswith(f"@{name}") for name in (*c.ref.names, *c.ref.former)))
    cluster = next(named, None) or next((c for c in snapshot.clusters if c.ref.is_home), None)
    if cluster is None:
        raise TargetError(f"This replica does not reconcile the cluster of {text}.")
    if cluster.doubt:
        raise TargetError(f"{cluster.doubt} The state of {text} is not known.")
    raise UsageError(f"{text} is no longer there.")
