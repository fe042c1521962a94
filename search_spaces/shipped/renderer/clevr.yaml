# Table 3 of "Compositional Generalization from First Principles": CLEVR's scenes of three objects, on an orthogonal
# support with and without a gap. It needs your copy of CLEVR v1.0: --set params.folder=PATH
trainable: clevr
seeds: 3

variants:
  Orthogonal: {}
  Orthogonal with gap: {gap: true}

profiles:
  quick:
    params: {image_size: 16, width: 64, channels: 12, batch_size: 32, lr: 1e-2, epochs: 60, eval_every: 20}
  paper:  # the trainable's defaults
    published:
      source: Table 3 of Wiedemer et al., "Compositional Generalization from First Principles"
      figures:
        Orthogonal:
          r2_id_batched: 0.676 ± 0.0048
          r2_ood_batched: 0.632 ± 0.0029
          r2_id_batched - r2_ood_batched: 0.044 ± 0.0056
        Orthogonal with gap:
          r2_id_batched: 0.56 ± 0.015
          r2_ood_batched: 0.345 ± 0.013
          r2_id_batched - r2_ood_batched: 0.215 ± 0.02

tables:
  - name: R²  # as the paper computes it
    gap: [r2_id_batched, r2_ood_batched]
    metrics: [r2_id_batched, r2_ood_batched]
  - name: scenes
    plot: none
    metrics: [train_scenes, id_scenes, ood_scenes]
