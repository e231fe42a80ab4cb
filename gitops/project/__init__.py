"""From a command's arguments and `gitops.yaml` to what is desired, and to the target that it is meant for."""
