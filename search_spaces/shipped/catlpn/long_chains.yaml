# Where does each model break? Chains of up to 16 steps, for both architectures.
extends: catlpn/long_horizon  # for the sizes of the paper's architecture
published: null
seeds: 5
params: {longest_chain: 16, eval_every: 300}  # only the last epoch is scored

# Our architecture, at the sizes of catlpn/lambda_search.
_attention: &attention
  {architecture: attention, grid_size: 5, symbols: 10, latents: 16,
   closure_gradient: stop, lr_schedule: cosine, warmup_epochs: 1}
_quick: &quick {width: 32, eval_examples: 500, batch_size: 32, lr: 7e-3, epochs: 12}
_paper: &paper {width: 64, batch_size: 64, lr: 5e-3, epochs: 6}

variants:
  Full: null
  mlp: {}
  mlp, no assoc: {lambda_assoc: 0}
  mlp, triples: {two_step_data: triples, lambda_assoc: 0, lambda_identity: 0, lambda_closure: 0}
  mlp, step by step: {composer: false}
  # The λs are the best that searches found, with the closure loss on chains of two and of four.
  attention, closure on 2:
    {<<: *attention, lambda_assoc: 0.013, lambda_identity: 0.015, lambda_closure: 29, closure_gradient: flow}
  attention, closure on 4:
    {<<: *attention, lambda_assoc: 0.43, lambda_identity: 0.19, lambda_closure: 26, closure_steps: 4}
  attention, triples: {<<: *attention, two_step_data: triples, lambda_assoc: 0, lambda_identity: 0, lambda_closure: 0}
  attention, step by step: {<<: *attention, composer: false}

profiles:
  quick:
    variants:
      attention, closure on 2: *quick
      attention, closure on 4: *quick
      attention, triples: *quick
      attention, step by step: *quick
  paper:
    variants:
      attention, closure on 2: *paper
      attention, closure on 4: *paper
      attention, triples: *paper
      attention, step by step: *paper

tables:
  - name: mlp
    where: {architecture: mlp}
    metrics_in: rows
    columns: variant
    metrics:
      [test_chain_acc_1, test_chain_acc_2, test_chain_acc_3, test_chain_acc_4, test_chain_acc_5, test_chain_acc_6,
       test_chain_acc_8, test_chain_acc_12, test_chain_acc_16,
       test_last_only_acc_16, test_transfer_acc_16]
  - name: attention
    where: {architecture: attention}
    metrics_in: rows
    columns: variant
    metrics:
      [test_transfer_acc_1, test_transfer_acc_2, test_transfer_acc_3, test_transfer_acc_4, test_transfer_acc_5,
       test_transfer_acc_6, test_transfer_acc_8, test_transfer_acc_12, test_transfer_acc_16,
       test_last_only_acc_16]
