"""Finds the models that the first engine trained wrongly, so that a launch can name the runs that it stored.

That engine lent a module other tensors for each forward pass, had one Adam step count for all parameters, and replayed
recorded steps without their Python. Nothing here is needed to train.

The audit trains up to 64 steps of each shape of a model on the CPU, with the code that its runs were trained with, and
computes each step again as that engine did. So it can miss a mistake that first shows late in a long run, such as a
layer that is checkpointed only after some step.
"""
