"""From a scanner's file to a map of where the model is sure."""
