"""Trains many runs with one pass of the model's Python for each step.

A pack is the first member's real module, whose tensors are stand-ins (see `members/stand_ins`). The dispatch mode in
`operations` runs each operation on all members' numbers. It uses one of our `rules` or broadcasting where it can, then
`vmap`'s rule for that operation, and otherwise a loop. Autograd, hooks and optimisers see one run.

No operation mixes members, so one member's NaN never reaches another. Where an operation would raise for one member,
that member is marked and the others continue. Where the members can't continue together, `Parted` is raised.
"""
