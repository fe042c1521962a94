"""Sweeps a command line, such as an argparse script's, as if it were a function.

- `words`, `template` and `values` make a run's arguments.
- `finding` and `gathering` collect the files that count toward run ids, with the help of `declarations`, `names`,
  `project` and `interpreters`. `script_files` gives each run its copy of them.
- `running` makes one call, with `program`, `guard`, `metrics_file` and `journal`.
"""
