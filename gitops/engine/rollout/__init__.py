"""Carries out the rules in `gitops.rollout`: reads health, stores progress and rolls back."""
