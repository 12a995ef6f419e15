"""From a model's outputs to thresholds, decisions and the policy of activation. No database and no threads."""
