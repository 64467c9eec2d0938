"""What the process gives every part: its cores and memory, clock, random draws, files, progress and errors."""
