"""The graph and its analyses. Plain data: nothing here knows ONNX or OpenGL."""
