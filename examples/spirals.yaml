trainable: spirals.py:Spirals
seeds: 5
params: {epochs: 40, eval_every: 10}
variants:
  Plain: {}
  Jittered: {jitter: 0.2}
grid:
  lr: [1e-3, 3e-3, 1e-2]
better: {test_accuracy: higher}
tables:
  - {name: accuracy, metrics: [test_accuracy], baseline: Plain}
