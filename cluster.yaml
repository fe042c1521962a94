cluster:
  address: local  # start Ray on this machine, with all of its CPUs or GPUs; auto or HOST:PORT joins a cluster
storage: results  # a folder, relative to this file, or s3://BUCKET/PREFIX
profile: quick    # or paper, which wants a GPU
sweeps:
  - catlpn/ablation
  - renderer/generalization
  - catlpn/beta_search
  - catlpn/lambda_search
  - renderer/support_search
