"""The Predictor, through which every question is answered, and how any predictor is measured."""
