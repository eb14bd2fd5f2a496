"""Control flow that OpenCL lacks: calls, loops with several ways in, and threads that wait for others."""
