# Appendix D.1 of "Compositional Generalization from First Principles": a square's rotation, colour and blur, composed
# by convolution. Can rotation be learned from a support that shows it only under strong blur?
trainable: attributes
seeds: 5

variants:
  Diagonal: {support: diagonal}
  Orthogonal, strong blur: {support: orthogonal, pinned_blur: 1}
  # Three controls, which are ours.
  Diagonal, broad: {support: diagonal, diagonal_delta: 0.4}
  Orthogonal, no blur: {support: orthogonal, pinned_blur: 0}
  Random: {support: random}

profiles:
  quick:
    params:
      image_size: 16
      width: 64
      channels: 12
      train_scenes: 6000
      eval_scenes: 1000
      batch_size: 32
      lr: 3e-3  # at 1e-2, a longer run often collapses
      epochs: 60
      eval_every: 20
  paper: {}  # the trainable's defaults

tables:
  - name: attributes  # the last five are on unblurred scenes
    metrics: [r2_id, r2_all, mse_sharp, mse_rotation, mse_colour, mse_brightness, angle_error]
  - name: angles  # by quarters of their range. Along the diagonal, the blur grows with the angle.
    metrics: [angle_error_part_1, angle_error_part_2, angle_error_part_3, angle_error_part_4]
