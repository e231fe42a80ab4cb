from gitops.render.kustomization import Edits as Edits  # FORWARD
from gitops.render.kustomization import read_edits as read_edits  # FORWARD
