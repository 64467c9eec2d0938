"""What a trained model is asked. It all goes through a Predictor, and none of it needs torch."""
