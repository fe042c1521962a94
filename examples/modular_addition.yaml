trainable: modular_addition.py:Addition
seeds: 4
params:
  optimizer: adamw
  lr: 1e-2
  adam_beta2: 0.98
  batch_size: 106      # a quarter of the training pairs
  steps_per_epoch: 50  # so it is evaluated every 50 steps,
  epochs: 24           # up to step 1,200
grid:
  weight_decay: [0, 0.3, 1]
tables:
  - name: generalization
    reached:
      fits at: {train_accuracy: {min: 0.99}}
      generalizes at: {test_accuracy: {min: 0.99}}
