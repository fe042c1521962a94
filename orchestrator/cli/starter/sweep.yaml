# yaml-language-server: $schema=catsweep.schema.json
trainable: model.py:Model
seeds: 5
params: {epochs: 40, eval_every: 5}

variants:  # named rows
  Plain: {}
  Dropout: {dropout: 0.3}

grid:  # crossed with the variants
  lr: [1e-3, 1e-2, 1e-1]

better: {val_accuracy: higher, val_loss: lower}
tables:
  - {name: results, metrics: [val_accuracy, val_loss], baseline: Plain}
