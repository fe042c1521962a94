"""Small pieces of PyTorch as researchers write it, the models made from them, and a plain loop to hold them to.

To add an idiom, write a subclass of `base.Idiom` in the file that fits. `composing.CATALOGUE` finds it there.
"""
