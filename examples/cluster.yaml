cluster:
  address: local
storage: results
sweeps:
  - ridge.yaml
  - spirals.yaml
