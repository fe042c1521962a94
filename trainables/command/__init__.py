"""Sweeps a command line, such as an argparse script's, as if it were a function."""
