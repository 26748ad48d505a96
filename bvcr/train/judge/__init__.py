"""Calibration, the accuracy estimate and scoring."""
