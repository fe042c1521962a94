# Three rows of renderer/supports, trained for 40 epochs in place of the paper's 2,000. See docs/reproduction.md.
name: renderer/supports_40_epochs
extends: renderer/supports

variants:
  1 random, monolithic: null
  2 random, compositional: null
  5 orthogonal normal, compositional: null
  6 diagonal, compositional: null
  7 orthogonal broad, compositional: null
  8 diagonal broad, compositional: null
  10 diagonal narrow, compositional: null
  11 orthogonal, RGBa: null

profiles:
  paper:
    params: {epochs: 40, eval_every: 10}
