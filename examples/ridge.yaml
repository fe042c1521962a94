trainable: ridge.py:train
seeds: 10
grid:
  alpha: [0.01, 3, 300]
  examples: [35, 70]
better: {test_mse: lower}
tables:
  - {name: error, rows: alpha, columns: examples}
