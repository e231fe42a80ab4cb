from gitops.engine.offline import render as render  # FORWARD
