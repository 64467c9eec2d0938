"""What torchrun tells the processes that it starts."""

import os


def is_under_torchrun() -> bool:
    """Say whether this process is a worker of torchrun, or of a launcher that sets the same variables."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def is_follower() -> bool:
    """Say whether it is such a worker, but not the first."""
    return is_under_torchrun() and os.environ["RANK"] != "0"


def is_restart() -> bool:
    """Say whether torchrun has started it again after a failure."""
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
