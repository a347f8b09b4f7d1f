# One large cluster: 200 x 8 H100, with MIG, shared and autoscaled pools, and 12 teams.
version: 1
name: acme
include: [acme-teams/*.yaml]

clusters:
  us-east:
    gpu_operator: {version: v26.7.0}
    pools:
      train:
        model: NVIDIA-H100-80GB-HBM3
        nodes: 200
        gpus_per_node: 8
        selector: {pool: train}
        cost_per_gpu_hour: 2.50
      sliced:
        model: a100-80gb
        nodes: 4
        gpus_per_node: 8
        mig: {strategy: mixed, profiles: {1g.10gb: 4, 3g.40gb: 1}}
        cost_per_gpu_hour: 1.40
      notebooks:
        model: l4
        nodes: {min: 0, max: 6}
        gpus_per_node: 2
        sharing: {replicas: 4}
        cost_per_gpu_hour: 0.70
      elastic:
        model: [a10g, l40s]
        nodes: {min: 0, max: 60}
        gpus_per_node: {max: 8}
        selector: {karpenter.sh/nodepool: [gpu, gpu-spot]}
        cost_per_gpu_hour:
          - {selector: {karpenter.sh/capacity-type: spot}, cost: 0.60}
          - {cost: 1.80}

teams:
  ads: {namespaces: [ads, ads-*], quota_gpus: 96}
  evaluation: {namespaces: [eval-*], quota_gpus: 64}
  fraud: {namespaces: [fraud]}
  inference: {namespaces: [serving, serving-*], quota_gpus: 240}
  language: {namespaces: [llm, llm-*], quota_gpus: 768}
  platform: {namespaces: [gpu-burn-in]}
  ranking: {namespaces: [ranking, ranking-*], quota_gpus: 128}
  research: {namespaces: [us-east/research, notebook-*]}
  robotics: {namespaces: [robotics, robotics-*], quota_gpus: 64}
  search: {namespaces: [search, search-*], quota_gpus: 96}
team_label: team

retention: {raw: 7d, 5m: 90d, 1h: 3y}
budgets: {series: 5M, volumes_gib: {raw: 500}}

alerts:
  GPUThermalThrottle: {for: 15m}
links:
  runbooks: https://git.example.com/platform/monitoring/blob/main/out/acme/runbooks
  grafana: https://grafana.example.com
receivers:
  on-call: {pagerduty: {routing_key: {secret: pagerduty, key: gpu}}}
  gpu-ops: {slack: {url: {secret: slack, key: gpu-ops}}}
  vision: {slack: {url: {secret: slack, key: vision}}}
notify: {critical: on-call, warning: gpu-ops, info: gpu-ops}
