"""subspan: knowledge-graph completion in seconds, on a training engine for any PyTorch model."""

import lazy_loader

import subspan.runtime.forks  # noqa: F401  (registers a hook that must see every fork)
from subspan.runtime.imports import pickle_by_name

# `__init__.pyi` lists the public names. Each is imported on first use, so that `subspan --help` is
# quick and answering never loads torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
pickle_by_name(__name__)
