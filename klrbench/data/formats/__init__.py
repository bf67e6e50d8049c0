"""File format readers. Each yields a file as `RawTable` chunks."""
