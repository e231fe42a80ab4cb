from gitops.report.progress import write_event  # FORWARD

__all__ = ["write_event"]  # FORWARD
