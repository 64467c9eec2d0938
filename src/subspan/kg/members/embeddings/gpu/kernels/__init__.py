"""The Triton kernels. None uses an atomic, so each sum has one order and results repeat.

Tables are contiguous, in float32. Names in capitals are fixed when a kernel is compiled. A loop
whose length is not so fixed is a `while`, since Triton 3.6's interpreter cannot run such a `for`.
"""
