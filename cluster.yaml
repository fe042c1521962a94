cluster:
  address: local  # start Ray on this machine, with all of its CPUs or GPUs
storage: results  # a folder, relative to this file
profile: quick    # or paper, which wants a GPU
sweeps:
  - catlpn/ablation
  - renderer/generalization
  - catlpn/beta_search
  - catlpn/lambda_search
  - renderer/support_search
