"""Workers: the group that they form on torch.distributed, and three ways of starting them."""
