"""DeiT on ONNX Runtime: the graph is laid out straight from the weights, so it needs neither torch nor a compiler."""
