# Recorded by scripts/record_release.py. Each heading lists the places that offer the names under it.
existing/fleet factory/fleet hub/fleet minimal/fleet remote-write/fleet thanos/fleet:
  fleetgen.ledger.fleet: []
existing/fleet factory/fleet hub/fleet remote-write/fleet thanos/fleet:
  fleetgen.rollups-1h.fleet: []
  fleetgen.rollups-5m.fleet: []
existing/fleet hub/fleet thanos/fleet:
  fleetgen.hub.fleet: []
existing/site-a factory/dc1 hub/main minimal/main remote-write/east remote-write/west thanos/east thanos/west:
  fleetgen.availability: []
  fleetgen.cards: []
  fleetgen.costs: []
  fleetgen.diagnosis: []
  fleetgen.holders: []
  fleetgen.inventory: []
  fleetgen.jobs: []
  fleetgen.ledger: []
  fleetgen.links: []
  fleetgen.memory: []
  fleetgen.pipeline: []
  fleetgen.slo-burn: []
  fleetgen.slos: []
  fleetgen.telemetry: []
  fleetgen.thermal: []
  fleetgen.unmeasured: []
  fleetgen.usage: []
  fleetgen.usage-activity: []
  fleetgen.usage-data: []
  fleetgen.workloads: []
existing/site-a factory/dc1 hub/main minimal/main remote-write/east thanos/east:
  fleetgen.usage-nvlink: []
existing/site-a factory/dc1 hub/main minimal/main remote-write/east thanos/east thanos/west:
  fleetgen.faults: []
  fleetgen.xids: []
existing/site-a factory/dc1 hub/main remote-write/east remote-write/west thanos/east thanos/west:
  fleetgen.rollup-health: []
  fleetgen.rollups-1h: []
  fleetgen.rollups-5m: []
existing/site-a hub/main thanos/east thanos/west:
  fleetgen.hub: []
factory/dc1:
  fleetgen.cooling: []
  fleetgen.custom: []
  fleetgen.fabric: []
  fleetgen.host: []
  fleetgen.inference: []
  fleetgen.lustre: []
  fleetgen.nfs: []
  fleetgen.pod-labels: []
  fleetgen.power: []
  fleetgen.scheduler: []
  fleetgen.topology: []
  fleetgen.training: []
  fleetgen.vast: []
factory/dc1 hub/main remote-write/east remote-write/west thanos/east thanos/west:
  fleetgen.remote-write: []
factory/dc1 hub/main thanos/east:
  fleetgen.stores: []
factory/dc1 thanos/east:
  fleetgen.bmc: []
thanos/east:
  fleetgen.thanos-compactor: []
thanos/east thanos/west:
  fleetgen.thanos-sidecar: []
thanos/fleet:
  fleetgen.workloads.fleet: []
