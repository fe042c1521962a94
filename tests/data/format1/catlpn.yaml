trainable: catlpn
params: {grid_size: 3, symbols: 2, width: 8, latents: 2, train_examples: 16, eval_examples: 16, epochs: 1}
