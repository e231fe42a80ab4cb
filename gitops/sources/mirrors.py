from gitops.sources.remote.address import Mirrors as Mirrors  # FORWARD
from gitops.sources.remote.address import mirrors_from_flags as mirrors_from_flags  # FORWARD
from gitops.sources.remote.address import read_mirrors as read_mirrors  # FORWARD
