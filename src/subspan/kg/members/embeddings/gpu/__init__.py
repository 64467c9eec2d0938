"""Training and ranking on an NVIDIA GPU in Triton, which `task.triton` asks for."""
