trainable: tuned.py:train
seeds: 2
