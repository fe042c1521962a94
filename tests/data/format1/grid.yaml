name: plain/grid
trainable: plain.py:train
seeds: 2
params: {offset: {file: offset.txt}}
variants: {β one: {x: 1}, diverges: {x: 9}, raises: {x: 0}, two: {x: 2}}
tables: [{name: losses, metrics: [loss], baseline: two}]
