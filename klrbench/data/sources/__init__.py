"""Dataset sources: test set files, the catalogue, OpenML and synthetic distributions."""
