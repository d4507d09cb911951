"""Writing a model as a graph that runs without sparselight: ONNX, or a `torch.export` program."""

from .errors import ExportError
from .onnx_file import export_onnx
from .program import export_program

__all__ = ["ExportError", "export_onnx", "export_program"]
