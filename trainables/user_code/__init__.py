"""The code of a user: which modules count, their text at launch, and importing from that text.

- `snapshot`, `source` and `importer` do that for code in files.
- `writing` turns an object of a script or a notebook into the text of a module, with `function_text`, `recipes`,
  `class_recipes` and `homes`. That text calls `rebuild`. It is not a pickle, because a pickle's bytes differ from one
  kernel to the next, and so can't give a version.
- `comparing`, `bytecode` and `library_changes` check that a run's import equals what the launching process holds.
"""
