"""Fits a pretrained model to labelled images. The entry point is `coverset.training.trainer.train`."""
