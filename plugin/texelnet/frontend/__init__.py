"""From an ONNX file to a graph. The only package that imports onnx."""
