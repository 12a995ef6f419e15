"""The ways in which a data set says which image has which label."""
