"""The state file and the cluster: the two implementations of `gitops.reconcile.target.Target`."""
