"""Processes, services and peer engines, shared by the Python tests and the benchmark."""
