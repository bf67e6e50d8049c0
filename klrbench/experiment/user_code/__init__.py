"""Loading, hashing and serialising the classes and functions that a config refers to."""
