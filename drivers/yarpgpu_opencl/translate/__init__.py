"""Translates Clang's PTX to OpenCL C 1.2. `writer.py` lists the passes."""
