# Every source switched on: two liquid-cooled racks for training, and a few servers for inference.
version: 1
name: ai-factory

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
      cooling:  # these metric names are examples: use those of your CDUs' exporter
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
  language: {namespaces: [llm]}
  serving: {namespaces: [serving]}

budgets: {series: 500k}
