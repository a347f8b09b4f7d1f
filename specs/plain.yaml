# A Prometheus, an Alertmanager and a Grafana that run without the operator, from the output's files.
version: 1
name: institute
clusters:
  main:
    stack:
      mode: plain
      prometheus_url: http://prometheus.monitoring.svc:9090
      plain:
        retention: 90d
        alertmanagers: http://alertmanager.monitoring.svc:9093
        scrape_config_files: /etc/prometheus/jobs/*.yaml
    gpu_operator: {version: v26.7.0, values_files: plain/operator-values.yaml}
    pools:
      train: {model: h100, nodes: 3, gpus_per_node: 8, cost_per_gpu_hour: 2.50}
      serve: {model: l40s, nodes: 1, gpus_per_node: 4, cost_per_gpu_hour: 1.00}
    sources: {host: true}

teams:
  vision: {namespaces: [vision], quota_gpus: 16}
  speech: {namespaces: [speech-*]}
team_label: team

receivers:
  on-call: {pagerduty: {routing_key: {secret: alerting, key: pagerduty}}}
  chat: {slack: {url: {secret: alerting, key: slack}}}
  heartbeat: {webhook: {url: {secret: alerting, key: heartbeat}}}
notify: {critical: on-call, warning: chat, info: chat}
watchdog: heartbeat
links: {grafana: "https://grafana.example.com", runbooks: "https://git.example.com/monitoring/runbooks"}
