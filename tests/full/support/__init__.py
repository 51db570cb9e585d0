"""Starts the real services and drives the testlake binary. conftest.py makes fixtures of these."""
