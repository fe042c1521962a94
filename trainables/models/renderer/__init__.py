"""The renderer of Wiedemer et al., "Compositional Generalization from First Principles"."""
