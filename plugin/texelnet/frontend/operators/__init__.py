"""ONNX's operators. Inputs are positional, and attributes are keywords under their ONNX names."""

from . import convolution, elementwise, quantization, reductions, resize, shapes

__all__ = ["convolution", "elementwise", "quantization", "reductions", "resize", "shapes"]
