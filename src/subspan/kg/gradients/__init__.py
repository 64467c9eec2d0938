"""A batch's loss and gradients, two ways: autograd through the torch definitions, and the CPU kernels."""
