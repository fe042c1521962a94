trainable: line.py:Line
params: {optimizer: sgd, epochs: 4}
grid: {lr: [0.5, 0.25]}
keep: {maximize: slope}
