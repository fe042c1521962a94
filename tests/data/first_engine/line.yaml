trainable: models.py:Line
seeds: 2
