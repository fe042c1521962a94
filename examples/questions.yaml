# The experiments beyond the papers' main tables, but for renderer/clevr, which needs a download. See docs/reproduction.md.
storage: results
profile: quick  # or paper, which wants a GPU
sweeps:
  - catlpn/weighting
  - catlpn/data_vs_loss
  - catlpn/test_time_search
  - catlpn/long_chains
  - renderer/slots
  - renderer/attributes
