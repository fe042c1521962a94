# Every published table that catsweep reproduces. See docs/reproduction.md.
storage: results
profile: quick  # or paper, which wants a GPU
sweeps:
  - catlpn/ablation
  - catlpn/kl_schedules
  - catlpn/long_horizon
  - renderer/supports
