# The Helm values that the cluster's GPU Operator is installed with today. The hosts have their own driver.
driver: {enabled: false}
