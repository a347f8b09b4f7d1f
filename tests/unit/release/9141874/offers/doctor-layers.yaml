# Recorded by scripts/record_release.py. Each heading lists the places that offer the names under it.
existing factory hub minimal remote-write thanos:
  attribution: []
  budget: []
  cards: []
  dra: []
  fields: []
  inventory: []
  prometheus: []
  rules: []
  sources: []
  spec: []
  targets: []
  teams: []
  tiers: []
  topology: []
  up: []
  values: []
factory:
  cooling: []
  power: []
factory thanos:
  bmc: []
