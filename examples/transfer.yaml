# What makes CatLPN's programs transfer? Each part of our recipe, on the attention architecture. See docs/reproduction.md.
# The λs of "λs alone" and "Both" had the best val_transfer_acc_4 of 16 trials on other seeds, in the ranges of
# catlpn/lambda_search.
trainable: catlpn
seeds: [10, 11, 12, 13, 14]
params:
  architecture: attention
  closure_steps: 4
  closure_gradient: stop
  lambda_assoc: 0.43
  lambda_identity: 0.19
  lambda_closure: 26
  width: 32
  latents: 16
  train_examples: 6400
  eval_examples: 500
  batch_size: 32
  lr: 7e-3
  lr_schedule: cosine
  epochs: 12
  warmup_epochs: 1
  eval_every: 4
variants:
  The paper's loss: {closure_steps: 2, closure_gradient: flow, lambda_assoc: 1, lambda_identity: 1, lambda_closure: 1}
  λs alone: {closure_steps: 2, closure_gradient: flow, lambda_assoc: 0.013, lambda_identity: 0.015, lambda_closure: 29}
  λs and β = 0.1:
    {closure_steps: 2, closure_gradient: flow, lambda_assoc: 0.013, lambda_identity: 0.015, lambda_closure: 29, beta: 0.1}
  Longer chains alone: {lambda_assoc: 1, lambda_identity: 1, lambda_closure: 1}
  Both: {}
  Both, chains of 3: {closure_steps: 3}
  Both, chains of 2: {closure_steps: 2}
  Both, gradient flows: {closure_gradient: flow}
  Both, no assoc: {lambda_assoc: 0}
  Both, no identity: {lambda_identity: 0}
  Both, no closure: {lambda_closure: 0}
tables:
  - name: parts
    metrics: [test_transfer_acc_2, test_transfer_acc_3, test_transfer_acc_4, test_transfer_acc_4_unseen]
