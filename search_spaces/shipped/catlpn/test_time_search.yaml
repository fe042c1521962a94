# Does searching at test time make a latent transfer? z takes gradient steps on one example pair, and is then applied
# to another grid. For both architectures, with and without the structure losses.
extends: catlpn/long_horizon  # for the sizes of the paper's architecture
published: null
params: {refine_steps: 200, eval_every: 300}  # the search is slow, so only the last epoch is scored

# Our architecture, at the sizes of catlpn/lambda_search.
_attention: &attention
  {architecture: attention, grid_size: 5, symbols: 10, latents: 16,
   closure_gradient: stop, lr_schedule: cosine, warmup_epochs: 1}
_quick: &quick {width: 32, eval_examples: 500, batch_size: 32, lr: 7e-3, epochs: 12}
_paper: &paper {width: 64, batch_size: 64, lr: 5e-3, epochs: 6}

variants:
  Full: null
  mlp, no losses: &none {lambda_assoc: 0, lambda_identity: 0, lambda_closure: 0}
  mlp, losses: {}
  attention, no losses: {<<: [*none, *attention]}
  attention, losses: {<<: *attention, lambda_assoc: 0.43, lambda_identity: 0.19, lambda_closure: 26, closure_steps: 4}

profiles:
  quick:
    variants:
      attention, no losses: *quick
      attention, losses: *quick
  paper:
    variants:
      attention, no losses: *paper
      attention, losses: *paper

tables:
  - name: transfer  # from the encoder's latent
    metrics_in: rows
    columns: variant
    metrics:
      [test_refined_acc_0, test_refined_acc_1, test_refined_acc_2, test_refined_acc_5, test_refined_acc_10,
       test_refined_acc_20, test_refined_acc_50, test_refined_acc_100, test_refined_acc_200]
  - name: transposes  # which training never shows
    metrics_in: rows
    columns: variant
    metrics:
      [test_refined_acc_0_unseen, test_refined_acc_1_unseen, test_refined_acc_2_unseen, test_refined_acc_5_unseen,
       test_refined_acc_10_unseen, test_refined_acc_20_unseen, test_refined_acc_50_unseen,
       test_refined_acc_100_unseen, test_refined_acc_200_unseen]
  - name: without the encoder  # from z = 0
    metrics_in: rows
    columns: variant
    metrics:
      [test_blank_acc_0, test_blank_acc_1, test_blank_acc_2, test_blank_acc_5, test_blank_acc_10,
       test_blank_acc_20, test_blank_acc_50, test_blank_acc_100, test_blank_acc_200]
  - name: fit  # of the example pair itself
    metrics_in: rows
    columns: variant
    metrics:
      [test_refined_fit_0, test_refined_fit_1, test_refined_fit_2, test_refined_fit_5, test_refined_fit_10,
       test_refined_fit_20, test_refined_fit_50, test_refined_fit_100, test_refined_fit_200]
