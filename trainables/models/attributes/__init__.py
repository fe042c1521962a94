"""Appendix D.1 of the renderer's paper: a sprite's rotation, colour and blur, composed by convolution.

An image holds one square, and each of its three latents has a component of its own. A strong blur hides the rotation,
so a support can hold every rotation and still not teach it.

The paper gives the equation and two figures, but no code, sizes or numbers, so those are our choices. `drawing` has the
true components, and `model` the learned ones.
"""
