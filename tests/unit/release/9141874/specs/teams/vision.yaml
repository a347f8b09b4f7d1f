# This team's name has to be shortened and hashed to fit a file name and a dashboard uid.
teams:
  Vision & Speech, Applied Research Group:
    namespaces: [vision, vision-*]
    quota_gpus: 16
    alerts:
      GPUAllocatedButIdle: {for: 30m}
