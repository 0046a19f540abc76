"""Writes a policy as ONNX."""
