"""The files of a run: its folder, checkpoints, saved model and adapter."""
