trainable: models.py:Line
search: {space: {lr: {low: 0.3, high: 0.4}}, maximize: slope, trials: 4, pruner: {min_epochs: 2, factor: 2}}
