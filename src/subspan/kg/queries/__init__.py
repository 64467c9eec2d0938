"""Ask a trained model: predict, suggest, explain, score and export."""
