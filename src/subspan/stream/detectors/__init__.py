"""The detectors, which score events, and what they are built from."""
