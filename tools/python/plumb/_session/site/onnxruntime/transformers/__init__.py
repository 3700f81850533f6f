"""What clients use of ONNX Runtime's tools for transformers."""
