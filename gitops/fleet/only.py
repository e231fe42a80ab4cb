from gitops.engine.only import check_names as check_names  # FORWARD
from gitops.engine.only import placed as placed  # FORWARD
