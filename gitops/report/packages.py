from gitops.report.status import packages_document, packages_lines  # FORWARD

__all__ = ["packages_document", "packages_lines"]  # FORWARD
