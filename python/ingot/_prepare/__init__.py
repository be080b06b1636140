"""Exports PyTorch models to ONNX, for `ingot prepare` and for `ingot._torch`. It is private."""
