trainable: models.py:Counter
seeds: 2
