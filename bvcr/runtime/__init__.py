"""Running an exported graph with ONNX Runtime, on the device that really works."""
