teams:
  vision:
    namespaces: [vision, vision-*]
    quota_gpus: 256
    notify: vision
