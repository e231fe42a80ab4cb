from gitops.sources.repository import merge_base as merge_base  # FORWARD
