"""What compiled kernels run on: the table of device memory, the thread pool, and Python's services."""
