from gitops.sources.remote.git import GitMirror as GitMirror  # FORWARD
