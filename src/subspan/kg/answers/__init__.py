"""What a trained model is asked for: its scores on test facts, missing and doubtful facts, and its vectors."""
