# GKE without the GPU Operator: Google installs the driver, and NVIDIA's own chart the exporter.
version: 1
name: research
clusters:
  gke-main:
    exporter: {install: chart}
    pools:
      train:
        model: NVIDIA-A100-SXM4-80GB
        nodes: {min: 1, max: 8}
        gpus_per_node: 4
        selector: {cloud.google.com/gke-nodepool: train}
      notebooks:
        model: NVIDIA-L4
        nodes: {min: 0, max: 10}
        gpus_per_node: 2
        sharing: {replicas: 4}
        selector: {cloud.google.com/gke-nodepool: notebooks}
