"""The published models that ours are compared with. docs/studies.md says where each departs from its source."""
