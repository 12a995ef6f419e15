"""The models that are served: found by name, loaded, and joined with their stored calibrations."""
