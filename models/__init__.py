"""Failure models: the candidates, their contest, calibration and the refit schedule."""
