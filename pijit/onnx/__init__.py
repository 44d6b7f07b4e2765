"""ONNX out and in.

`exporting` evaluates a captured graph as far as its constants allow, and writes the rest as ONNX.
`loading` writes a model as a Python function over `operators`, which `jit` then compiles.
"""
