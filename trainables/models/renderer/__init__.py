"""The renderer of Wiedemer et al., "Compositional Generalization from First Principles".

Read `decoder`, `composition` and `slots` beside the paper's Section 4, and `checks` beside its Definitions 2 and 3.
`fused` computes the same model faster, with the kernel in `doubling`.
"""
