from gitops.sources.remote.git import is_local as is_local  # FORWARD
