"""The model servers that Coverset is compared with. Each reads its tuning from the variable PEER, as JSON."""
