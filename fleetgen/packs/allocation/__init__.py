"""Who holds which GPU, according to Kubernetes: nodes, pools, pods, jobs and racks."""
