"""The service behind E2B's code interpreter SDKs: HTTP on one side, Jupyter kernels on the other."""
