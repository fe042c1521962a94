# Table 2 of "On Why Form Shapes Reason": CatLPN without each of its structure losses, and without its composer.
trainable: catlpn
seeds: 5

variants:
  Full: {}
  No assoc: {lambda_assoc: 0}
  No identity: {lambda_identity: 0}
  No closure: {lambda_closure: 0}
  Sequential VAE: {composer: false}

profiles:
  quick:
    seeds: 3
    params:
      grid_size: 3
      symbols: 4
      width: 64
      latents: 8
      train_examples: 6400
      eval_examples: 1000
      batch_size: 64
      lr: 3e-3
      epochs: 15
      warmup_epochs: 3
      eval_every: 5
  paper: {}  # the trainable's defaults

tables:
  # The paper's five columns, then three that tell a program from a code for the answer.
  - name: ablation
    metrics:
      - test_chain_acc_2
      - test_chain_acc_3
      - test_closure_2
      - test_closure_3
      - test_latent_cos_2
      - test_last_only_acc_2
      - test_base_acc_2
      - test_transfer_acc_2
