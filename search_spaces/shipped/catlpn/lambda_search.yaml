# Which λs? Searches the weights of the three structure losses, on our CatLPN whose programs transfer.
trainable: catlpn
seeds: 3

params:  # 5×5 grids of 10 symbols, in both profiles
  architecture: attention
  closure_steps: 4  # on the paper's chains of two, the λs alone fall short
  closure_gradient: stop
  latents: 16
  lr_schedule: cosine
  warmup_epochs: 1

search:
  space:  # three decades each, which include equal weights
    lambda_assoc: {low: 0.01, high: 10, log: true}
    lambda_identity: {low: 0.01, high: 10, log: true}
    lambda_closure: {low: 0.3, high: 300, log: true}
  maximize: val_transfer_acc_4
  trials: 16
  pruner: {kind: halving, min_epochs: 2, factor: 3}
  confirm: {top: 3, seeds: 5}  # many configs tie on a few seeds, and some of those are fragile

profiles:
  quick:
    params: {width: 32, train_examples: 6400, eval_examples: 500, batch_size: 32, lr: 7e-3, epochs: 12, eval_every: 4}
    search:
      pruner: {min_epochs: 4}
      confirm: {seeds: 3}
  paper:  # the paper's 50,000 and 5,000 examples
    params: {width: 64, batch_size: 64, lr: 5e-3, epochs: 6, eval_every: 2}

tables:
  - name: best configs
    metrics: [test_transfer_acc_4, test_transfer_acc_4_unseen]
