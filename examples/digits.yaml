# Needs scikit-learn. Each seed is another split into training and test images.
trainable: digits.py:train
seeds: 5
grid:
  C: [0.3, 10]
  gamma: [1e-3, 0.1, 3]
better: {test_accuracy: higher}
tables:
  - {name: accuracy, metrics: [test_accuracy], rows: C, columns: gamma}
