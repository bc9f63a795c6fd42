"""Devices and ranks. It is the only place where ranks talk."""
