trainable: models.py:Line
version: 1
params: {optimizer: rmsprop}
