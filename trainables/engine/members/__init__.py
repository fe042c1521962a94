"""The members of a pack, and the tensors and numbers that stand in for all of theirs."""
