"""A policy as an ONNX file that needs nothing but an ONNX runtime."""

from rllib_ntk.runs.export.model import export_onnx, is_unjudged_when_deterministic

__all__ = ["export_onnx", "is_unjudged_when_deterministic"]
