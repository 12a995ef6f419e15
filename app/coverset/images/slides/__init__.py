"""Whole slides: read in a child process, laid out in tiles, and searched for tissue."""
