# Recorded by scripts/record_release.py. Each heading lists the places that offer the names under it.
existing/before existing/budget existing/budget.json existing/what-if:
  clusters: [site-a]
? existing/before existing/budget existing/budget.json existing/what-if factory/before factory/budget factory/budget.json factory/what-if hub/before hub/budget hub/budget.json hub/what-if minimal/before minimal/budget minimal/budget.json minimal/what-if remote-write/before remote-write/budget remote-write/budget.json remote-write/what-if thanos/before thanos/budget thanos/budget.json thanos/what-if
: assume: [base_series, namespaces_per_glob, other_namespaces, pod_lifetime]
  assume.base_series: []
  clusters.*: [basis, churn_per_day, cost_share, disk_bytes, dollars_per_month, gpu_dollars_per_month, memory_bytes, metrics, requests, retention, samples_per_second, series, sources, teams, tiers, volume_gib]
  clusters.*.metrics: []
  clusters.*.requests: [cpu, memory]
  clusters.*.sources.*: [basis, churn_per_day, samples_per_second, series]
  fleet: [cost_share, dollars_per_month, gpu_dollars_per_month, unpriced_gpus]
  prices: [bucket_gib, cpu_core, disk_gib, memory_gib, thousand_series]
? existing/before existing/budget existing/budget.json existing/what-if hub/before hub/budget hub/budget.json hub/what-if minimal/before minimal/budget minimal/budget.json minimal/what-if
: clusters.*.teams: []
? existing/before existing/budget existing/budget.json existing/what-if hub/before hub/budget hub/budget.json hub/what-if minimal/before minimal/budget minimal/budget.json minimal/what-if remote-write/before remote-write/budget remote-write/budget.json remote-write/what-if
: clusters.*.sources: [base stack, exporter, recorded, recorded (by namespace)]
? existing/before existing/budget existing/budget.json existing/what-if minimal/before minimal/budget minimal/budget.json minimal/what-if
: clusters.*.tiers: []
? existing/before existing/budget existing/budget.json factory/before factory/budget factory/budget.json hub/before hub/budget hub/budget.json minimal/before minimal/budget minimal/budget.json remote-write/before remote-write/budget remote-write/budget.json thanos/before thanos/budget thanos/budget.json
: <top>: [always_estimates, assume, clusters, fleet, prices]
existing/doctor factory/doctor hub/doctor minimal/doctor remote-write/doctor thanos/doctor:
  <top>: [cluster, first_broken, layers, prometheus]
  layers[]: [findings, name, status, summary]
  layers[].findings[]: [evidence, fix, subjects, warning]
existing/what-if factory/what-if hub/what-if minimal/what-if remote-write/what-if thanos/what-if:
  <top>: [always_estimates, assume, before, clusters, fleet, prices, what_if]
factory/before factory/budget factory/budget.json factory/what-if:
  clusters: [dc1]
  clusters.*.sources: [base stack, bmc, cooling, exporter, fabric, host, kai, kueue, lustre, nfs, pdu, recorded, recorded (by namespace), vast, vllm, volcano]
  clusters.*.teams: ['Vision & Speech, Applied Research Group', language]
  clusters.*.tiers: [1h, 5m]
  clusters.*.tiers.*.sources: [dc1]
? factory/before factory/budget factory/budget.json factory/what-if hub/before hub/budget hub/budget.json hub/what-if remote-write/before remote-write/budget remote-write/budget.json remote-write/what-if thanos/before thanos/budget thanos/budget.json thanos/what-if
: clusters.*.tiers.*.sources.*: [basis, churn_per_day, samples_per_second, series]
? factory/before factory/budget factory/budget.json factory/what-if hub/before hub/budget hub/budget.json hub/what-if thanos/before thanos/budget thanos/budget.json thanos/what-if
: clusters.*.tiers.*: [basis, churn_per_day, cost_share, disk_bytes, dollars_per_month, memory_bytes, requests, retention, samples_per_second, series, sources, volume_gib]
  clusters.*.tiers.*.requests: [cpu, memory]
hub/before hub/budget hub/budget.json hub/what-if:
  clusters.*.tiers: [1h, 5m, live]
  clusters.*.tiers.*.sources: [fleet, main]
hub/before hub/budget hub/budget.json hub/what-if minimal/before minimal/budget minimal/budget.json minimal/what-if:
  clusters: [main]
remote-write/before remote-write/budget remote-write/budget.json remote-write/what-if:
  clusters.*.tiers: [remote store]
  clusters.*.tiers.*: [basis, churn_per_day, cost_share, dollars_per_month, retention, samples_per_second, series, sources]
  clusters.*.tiers.*.sources: [east, west]
? remote-write/before remote-write/budget remote-write/budget.json remote-write/what-if thanos/before thanos/budget thanos/budget.json thanos/what-if
: clusters: [east, west]
  clusters.*.teams: [language]
thanos/before thanos/budget thanos/budget.json thanos/what-if:
  clusters.*.sources: [base stack, bmc, exporter, recorded, recorded (by namespace)]
  clusters.*.tiers: [bucket 1h, bucket 5m, bucket raw, live, thanos compact, thanos query, thanos ruler, thanos store]
  clusters.*.tiers.*.sources: [east, fleet, west]
