"""Knowledge-graph completion: train a model of a graph, and ask it for missing or wrong facts.

Start with `fit`, which returns a `TrainedModel`. The public names are listed in `__init__.pyi`, and
each is imported on first use.
"""

import lazy_loader

from subspan.runtime.imports import pickle_by_name

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
pickle_by_name(__name__)
