from gitops.sources.checkout import FolderTree as FolderTree  # FORWARD
