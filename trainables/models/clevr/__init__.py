"""Appendix D.2 of the renderer's paper: its compositional model on the three-object scenes of CLEVR."""
