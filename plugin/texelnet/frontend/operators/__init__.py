"""ONNX's operators. Inputs are positional, and attributes are keywords under their ONNX names."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
