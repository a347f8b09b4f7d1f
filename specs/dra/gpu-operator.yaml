# The values that the GPU Operator of `all-dra` is installed with. fleetgen reads them, and never sets these itself.
gpuCluster: {deployCR: true}
clusterPolicy: {deployCR: false}
driver:
  nvidiaDriverCRD: {enabled: true}
