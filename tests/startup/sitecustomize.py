"""Run by every Python that the tests start. Collecting garbage less often makes importing torch a fifth quicker."""

import gc

gc.set_threshold(100_000)
