"""`fleetgen remediate`: plans the repair of faulty nodes from Prometheus, and carries out an approved plan."""
