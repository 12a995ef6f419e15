"""From pixels to logits and embeddings: the engines, the choice among them, batching, and the one loop."""
