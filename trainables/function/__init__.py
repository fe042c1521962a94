"""Trains a plain function, and keeps what it needs to resume.

`calling` runs beside the function, and passes its reports to the `FunctionRun` in `functions`. That run gets each
report's epoch from `numbering`, keeps the history in `evaluations`, and asks `rhythm` whether an epoch is complete.
"""
