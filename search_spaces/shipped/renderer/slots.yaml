# How far does the monolithic model fall behind with more sprites? Both models train on planes that leave one sprite
# free, and are scored on the whole space. The monolithic one grows with the sprites, as the compositional one does.
extends: renderer/generalization

grid:
  sprites: [2, 3, 4]

profiles:
  quick:
    seeds: 10  # off its support, the monolithic model differs widely between seeds
    variants:
      Monolithic: {lr: 6e-3}  # its best by val_r2_id. At 1e-2 some seeds fail on the support too.

tables:
  - name: slots
    rows: [sprites, variant]
    baseline: Monolithic
    metrics: [r2_id, r2_all, r2_all_clipped]
  - name: support checks
    where: {variant: Compositional}
    plot: none
    metrics: [coverage, hole_ratio, hidden_sprites]
