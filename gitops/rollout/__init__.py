"""The rules of rollout control. They do no I/O and read no clock: `engine/rollout/` carries them out.

A rollout is one version on its way to being healthy on one cluster. Steps are the order of the clusters.
"""
