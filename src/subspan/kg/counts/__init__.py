"""Predict each fact from all the others, by counting. It needs no training and no folds."""
