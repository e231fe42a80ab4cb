import errno

from gitops.watch import files
from tests.support.kube import eventually


def test_it_polls_where_file_events_cannot_be_set_up(folder, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(files.Observer, "start", refuse)
    changed, complaints = [], []
    events = files.FileEvents(lambda path, _: changed.append(path), complaints.append, poll=False)
    try:
        events.follow({folder.path: True})
        path = folder.set("a: b")
        assert eventually(lambda: str(path) in changed) and "polled" in complaints[0]
    finally:
        events.close()
