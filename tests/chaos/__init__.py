"""Random calls through both APIs, checked against a model, while faults strike the server.

Several clients work at once, each on sandboxes of its own. A client's model has all that the server has acknowledged:
files, memory, policies, checkpoints, snapshots and volume writes. Whatever it reads back must agree with that. A call
may fail only if a fault overlapped it, and must then have happened wholly or not at all. No call may hang. At the end
the server must list exactly what the models have, and hold nothing once that is deleted.

The seed fixes the order of the faults and each client's dice. How they interleave is up to the machine.
"""
