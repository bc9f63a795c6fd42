"""Sweeps. Their whole state is in the trials' folders, so tasks on any node share it without a database or a lock."""
