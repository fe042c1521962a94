cluster:
  address: auto   # launch.sbatch sets RAY_ADDRESS
  wait: 5m        # for nodes that are still starting
storage: results  # relative to this file, which must be on a file system that every node mounts
profile: paper
sweeps:
  - catlpn/ablation
