"""The on-disk format of a run directory, and the metrics stored in it."""
