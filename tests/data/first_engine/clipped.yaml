trainable: models.py:Line
params: {lr: 0.2}
grid: {clip_norm: [0.001, 100]}
