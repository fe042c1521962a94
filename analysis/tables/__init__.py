"""Tables: what is asked (`query`), the numbers (`grid`, `search`), their text (`layout`), and the `formats`."""
