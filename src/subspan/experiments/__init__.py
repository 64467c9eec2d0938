"""Work on whole runs of any task: training from a configuration, sweeps, searches and reports."""
