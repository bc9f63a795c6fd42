"""MIMIC-III, as PhysioNet ships the full database and the demo."""
