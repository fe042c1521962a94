"""Tables: what is asked (`query`), the numbers (`grid`, `search`), their text (`layout`), and the `formats`.

`grid` takes these steps in order: `selecting` picks each run's epoch, `runs` gathers the metrics into matrices,
`groups` averages and `tuning` chooses among their rows, `measures` adds the statistics, and `standings` the ranks and
fronts. The result is a `Table`. `layout` makes a `Page` of it, with text from `cells`, `notes` and `caveats`. The
formats only escape and arrange that text.
"""
