# How little of the latent space must the training data cover? Searches the geometry of the support for the highest R²
# on the whole space against the least coverage.
trainable: renderer
seeds: 5
params: {model: compositional}

search:
  space:
    support: [orthogonal, diagonal]
    planes: {low: 1, high: 6, step: 1, when: {support: orthogonal}}
    plane_position: {low: 0, high: 0.5, step: 0.1, when: {support: orthogonal}}
    plane_thickness: {low: 0, high: 0.2, step: 0.05, when: {support: orthogonal}}
    diagonal_delta: {low: 0.025, high: 0.25, step: 0.025, when: {support: diagonal}}
    gap: [false, true]
    gap_position: {low: 0.2, high: 0.8, step: 0.05, when: {gap: true}}
    gap_width: {low: 0.1, high: 0.4, step: 0.1, when: {gap: true}}
  maximize: val_r2_all
  minimize: coverage
  trials: 64
  confirm: {top: 5, seeds: 5}

profiles:
  quick:
    seeds: 2
    params:
      image_size: 16
      inputs: scaled
      width: 64
      channels: 12
      train_scenes: 6000
      eval_scenes: 1000
      batch_size: 32
      lr: 1e-2
      epochs: 8
      eval_every: 8
    search:
      space: {plane_position: null, gap_position: null, gap_width: null}  # too many for so few trials
      trials: 16
      confirm: {top: 3, seeds: 3}
  paper: {}  # the trainable's defaults

tables:
  - name: Pareto front
    metrics: [r2_all, hole_radius, hidden_sprites]
