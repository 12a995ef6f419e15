"""Bundles, the engines that run them, and batching."""
