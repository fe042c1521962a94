"""Appendix D.1 of the renderer's paper: a sprite's rotation, colour and blur, composed by convolution."""
