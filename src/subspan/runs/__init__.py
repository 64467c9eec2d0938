"""The run folder, where learning and answering meet: its format, and the settings it records."""
