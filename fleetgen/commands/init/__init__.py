"""`fleetgen init`: writes a first spec, from a template or from a cluster's nodes."""
