"""Checks that `status`, the page, the metrics and the log say the same."""

KEYS = ("phase", "sync", "health", "state", "revision")


def states(document):
    return {(app["app"], app["cluster"]): tuple(app[key] for key in KEYS) for app in document["apps"]}


def assert_all_agree(space, watch):
    """Returns the rows of `status`, by App and cluster."""

    def agree():
        status, page, metrics = space.run("status").json, watch.call("/api/status").json(), watch.call("/metrics").data
        lines = [f"gitops_ok {float(status['ok'])}"] + [
            f'gitops_{name}{{app="{app or ""}",cluster="{cluster or ""}",{name}="{value}"}} 1.0'
            for (app, cluster), values in states(status).items()
            for name, value in zip(KEYS[:-1], values, strict=False)
        ]
        logged = {(line["app"], line.get("cluster")): line["phase"] for line in watch.said("status")}
        is_logged = all(
            logged.get((row["app"], row["cluster"]), row["phase"]) == row["phase"]
            for row in status["apps"]
            if not (row["suspended"] or status["errors"])
        )
        is_same = (states(status), status["ok"]) == (states(page), page["ok"])
        return is_same and is_logged and set(lines) <= set(metrics.decode().splitlines()) and status

    return {"@".join(filter(None, (row["app"], row["cluster"]))): row for row in watch.until(agree)["apps"]}
