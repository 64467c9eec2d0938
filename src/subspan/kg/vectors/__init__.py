"""The models as plain torch: their specification, their GPU path, and what the kernels are tested against."""
