trainable: plain.py:train
params: {offset: {file: offset.txt}, epochs: 4}
search:
  space: {x: [3, 4, 6]}
  minimize: loss
  trials: 3
  pruner: {kind: halving, min_epochs: 2, factor: 3}
  confirm: {top: 1, seeds: 2}
