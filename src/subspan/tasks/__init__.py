"""Tasks whose gradients come from autograd: the user's own model, regression and images."""
