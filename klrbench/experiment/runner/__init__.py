"""Planning, execution and caching of the fits that a config requires."""
