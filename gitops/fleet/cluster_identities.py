from gitops.engine.cluster_identities import HOME_IDENTITY as HOME_IDENTITY  # FORWARD
from gitops.engine.cluster_identities import address_of as address_of  # FORWARD
from gitops.engine.cluster_identities import stand_ins as stand_ins  # FORWARD
