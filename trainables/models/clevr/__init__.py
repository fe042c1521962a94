"""Appendix D.2 of the renderer's paper: its compositional model on the three-object scenes of CLEVR.

It has been tested only on small folders in CLEVR's format, and not run on the real set. The paper leaves much open, so
the split is not the authors' own: `folder` has our choice of latents, and `scenes` that of the support.
"""
