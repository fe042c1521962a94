"""All that a run keeps between steps, in tensors or in Python: how it is found, saved and put back."""
