# One cluster with every source, tiers in Prometheus, isolated teams, receivers, and rules and panels of its own.
version: 1
name: factory
include: [teams/*.yaml]

clusters:
  dc1:
    gpu_operator: {version: v26.7.0}
    pools:
      train:
        model: h100
        nodes: 6
        gpus_per_node: 8
        cost_per_gpu_hour: 2.50
      serve:
        model: l40s
        nodes: 2
        gpus_per_node: 4
        cost_per_gpu_hour: 1.10
      sliced:
        model: a100-80gb
        nodes: 1
        gpus_per_node: 8
        mig: {strategy: mixed, profiles: {1g.10gb: 4, 3g.40gb: 1}}
        cost_per_gpu_hour: 1.40
      notebooks:
        model: [l4, a10g]
        nodes: {min: 0, max: 6}
        gpus_per_node: {max: 2}
        sharing: {replicas: 4}
        cost_per_gpu_hour:
          - {selector: {karpenter.sh/capacity-type: spot}, cost: 0.60}
          - {cost: 1.80}
    topology:
      rack_label: example.com/rack
      nvlink_domain_label: nvidia.com/gpu.clique
    sources:
      host: true
      fabric: {ports_per_node: 8, gbps: 400, pools: train}
      storage:
        nfs: true
        lustre: {selector: {app: lustre-exporter}}
        vast:
          address: vast.example.com
          username: {secret: vast-metrics, key: username}
          password: {secret: vast-metrics, key: password}
      bmc:
        protocol: ipmi
        exporter: ipmi-exporter.monitoring:9290
        address: "{node}-bmc.example.com"
      power:
        exporter: snmp-exporter.monitoring:9116
        module: apcups
        racks:
          r1: {watts: 48k, pdus: [r1-pdu-a.example.com, r1-pdu-b.example.com]}
          r2: {watts: 32k, pdus: [r2-pdu-a.example.com, r2-pdu-b.example.com]}
      cooling:
        racks:
          r1: r1-cdu.example.com:9100
          r2: r2-cdu.example.com:9100
        supply_celsius: cdu_coolant_celsius{side="supply"}
        return_celsius: cdu_coolant_celsius{side="return"}
        flow_lpm: cdu_flow_lpm
        pressure_kpa: cdu_differential_pressure_kpa
        leak: cdu_leak_detected
      scheduler: {kueue: kueue-system, kai: kai-scheduler, volcano: volcano-system}
      inference:
        selector: {app.kubernetes.io/name: vllm}
        replicas: 8
        ttft_seconds: 0.5
        inter_token_seconds: 0.05
      training: true

teams:
  language: {namespaces: [llm, llm-*], quota_gpus: 32, notify: chat}
team_label: team
pod_labels:
  batch.kubernetes.io/job-name: {values: 500}
isolation:
  grafana:
    language: {namespace: llm-tools}
    Vision & Speech, Applied Research Group: {org: 2}

retention: {raw: 7d, 5m: 90d, 1h: 3y}
budgets: {series: 500k}

alerts:
  GPUThermalThrottle: {for: 15m}
  GPUHotterThanPeers: {thresholds: {degrees: 20}, labels: {desk: facilities}}
links: {runbooks: "https://git.example.com/runbooks", grafana: "https://grafana.example.com"}
receivers:
  on-call: {pagerduty: {routing_key: {secret: pagerduty, key: gpu}}}
  chat: {slack: {url: {secret: slack, key: gpu}}}
  mail: {email: {to: gpu@example.com, from: alerts@example.com, smarthost: "smtp.example.com:587"}}
  heartbeat: {webhook: {url: "https://heartbeat.example.com/gpu"}}
notify: {critical: on-call, warning: chat, info: mail}
watchdog: heartbeat

custom:
  metrics:
    trainer_steps_total: {type: counter, labels: [namespace, pod], series: {per_pod: 1}}
  records:
    gpu:memory_temperature_celsius:max:
      expr: max by (node, gpu, UUID) (DCGM_FI_DEV_MEMORY_TEMP)
      series: {per_gpu: 1}
  alerts:
    GPUMemoryHot:
      expr: gpu:memory_temperature_celsius:max > $celsius
      thresholds: {celsius: 90}
      subject: [node, UUID]
      summary: "The memory of a GPU on {{ $labels.node }} is at {{ $value }} degrees."
      runbook: {act: Check the node's cooling.}
      examples:
        firing: {'gpu:memory_temperature_celsius:max{node="a", UUID="b"}': 95}
        quiet: {'gpu:memory_temperature_celsius:max{node="a", UUID="b"}': 70}
  panels:
    Memory temperature:
      unit: celsius
      queries:
        "{{node}} GPU {{gpu}}": topk(20, gpu:memory_temperature_celsius:max{$cluster, $node})
      limit: {alert: GPUMemoryHot, threshold: celsius}
      shows: The temperature of each card's memory.
      good: It is below the limit.
      when_bad: Check the node's cooling.
