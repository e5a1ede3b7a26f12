"""The pattern predictor: it learns which tool comes next, and where its arguments come from.

`predictor` is the entry point. `toolbox` reads the tool list, and `documents` and `columns` read each event
into a session's `history`. A guess then takes three steps: `next_tool` picks tools, `arguments` picks values
from `candidates`, and `calibration` gives the whole call a probability, with the help of its `traits`.
`pending` finds out which guesses came true. What is learned is kept in `knowledge`.

The names of features and tables are saved in the store, so changing one loses what was learned under it.
"""
