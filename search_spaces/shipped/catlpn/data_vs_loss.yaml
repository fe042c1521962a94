# Is composition better taught by two-step examples, or by the structure losses? For both architectures.
extends: catlpn/long_horizon  # for the sizes of the paper's architecture
published: null
seeds: 5

# Our architecture, at the sizes of catlpn/lambda_search.
_attention: &attention
  {architecture: attention, grid_size: 5, symbols: 10, latents: 16,
   closure_gradient: stop, lr_schedule: cosine, warmup_epochs: 1}
_quick: &quick {width: 32, eval_examples: 500, batch_size: 32, lr: 7e-3, epochs: 12}
_paper: &paper {width: 64, batch_size: 64, lr: 5e-3, epochs: 6}

_none: &none {lambda_assoc: 0, lambda_identity: 0, lambda_closure: 0}
# The best that searches found for our architecture, with the closure loss on chains of two and of four.
_two: &two {lambda_assoc: 0.013, lambda_identity: 0.015, lambda_closure: 29, closure_gradient: flow}
_four: &four {lambda_assoc: 0.43, lambda_identity: 0.19, lambda_closure: 26, closure_steps: 4}

variants:  # pairs come only with the losses, as nothing else would train the composer
  Full: null
  mlp, neither: *none
  mlp, losses: {}
  mlp, triples: {<<: *none, two_step_data: triples}
  mlp, all triples: {<<: *none, two_step_data: triples, two_step_share: 1}
  mlp, losses and pairs: {two_step_data: pairs}
  mlp, losses and triples: {two_step_data: triples}
  attention, neither: {<<: [*none, *attention]}
  attention, losses: {<<: [*two, *attention]}
  attention, triples: {<<: [*none, *attention], two_step_data: triples}
  attention, all triples: {<<: [*none, *attention], two_step_data: triples, two_step_share: 1}
  attention, losses and pairs: {<<: [*two, *attention], two_step_data: pairs}
  attention, losses and triples: {<<: [*two, *attention], two_step_data: triples}
  attention, losses on chains of 4: {<<: [*four, *attention]}

profiles:
  quick:
    variants:
      attention, neither: *quick
      attention, losses: *quick
      attention, all triples: *quick
      attention, triples: *quick
      attention, losses and pairs: *quick
      attention, losses and triples: *quick
      attention, losses on chains of 4: *quick
  paper:
    variants:
      attention, neither: *paper
      attention, losses: *paper
      attention, all triples: *paper
      attention, triples: *paper
      attention, losses and pairs: *paper
      attention, losses and triples: *paper
      attention, losses on chains of 4: *paper

tables:
  - name: mlp
    where: {architecture: mlp}
    baseline: mlp, losses
    metrics: [test_chain_acc_2, test_chain_acc_4, test_last_only_acc_4, test_transfer_acc_2]
  - name: attention
    where: {architecture: attention}
    baseline: attention, losses
    metrics: [test_transfer_acc_2, test_transfer_acc_2_unseen, test_transfer_acc_3, test_transfer_acc_4]
    headings: {test_transfer_acc_2_unseen: transposes at 2}  # which two-step examples do show
