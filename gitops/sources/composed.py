from gitops.sources.tree import ComposedFile as ComposedFile  # FORWARD
from gitops.sources.tree import ComposedTree as ComposedTree  # FORWARD
from gitops.sources.tree import FileOrigin as FileOrigin  # FORWARD
