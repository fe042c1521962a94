"""All that a run keeps between steps, in tensors or in Python: how it is found, saved and put back.

`anatomy` walks from the model and its optimisers through attributes, containers, closures, classes and named globals,
and gives each object a path. That one mechanism joins the members' modules into a pack, makes checkpoints, lends a
pack's module to one member for evaluation, tests whether a step changes anything, and restores globals between runs.

A checkpoint holds only what differs from a newly built model, so the constructor's lambdas and hooks need no pickling.
"""
