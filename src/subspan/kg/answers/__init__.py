"""What a trained model is asked for: its scores on test facts, and missing facts."""
