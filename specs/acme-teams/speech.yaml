teams:
  speech:
    namespaces: [speech, speech-*]
    quota_gpus: 128
    alerts:
      GPUAllocatedButIdle: {for: 30m}
