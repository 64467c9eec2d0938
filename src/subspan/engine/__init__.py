"""The one training loop, and what it needs: the task protocol, stopping rules and checkpoints."""
