"""Devices, CUDA graphs, oneDNN and several processes."""
