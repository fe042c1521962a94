cluster:
  address: auto
  max_gpus: 4
  wait: 30m  # a new worker has to boot and fetch torch
storage: s3://CHANGE-ME/catsweep
profile: paper
sweeps:
  - ablation.yaml
