"""What a bundle is: its config, weights, head, tuning and training hashes, and how one is imported and saved."""
