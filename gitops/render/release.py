from gitops.render.inputs import Parameter as Parameter  # FORWARD
from gitops.render.inputs import Release as Release  # FORWARD
