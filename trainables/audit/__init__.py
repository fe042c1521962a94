"""Finds the models that the first engine trained wrongly, so that a launch can name the runs that it stored.

That engine lent a module other tensors for each forward pass, had one Adam step count for all parameters, and replayed
recorded steps without their Python. Nothing here is needed to train.
"""
