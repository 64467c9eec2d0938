"""What the process gives every part: cores, memory, clock, seeds, files, progress and errors."""
