cluster:
  address: local
storage: results
sweeps:
  - modular_addition.yaml
  - digits.yaml
  - spirals.yaml
