trainable: models.py:Counter
seeds: 2
params: {epochs: 6}
checkpoint_every: 0.001s
