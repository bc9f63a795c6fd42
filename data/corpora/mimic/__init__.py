"""MIMIC-III and MIMIC-IV, as PhysioNet ships the full databases and the demos."""
