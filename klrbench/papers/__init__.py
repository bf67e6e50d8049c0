"""The papers' published values, the comparison with them, and the targets of `reproduce`."""
