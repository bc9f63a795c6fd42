"""Readers, each of which turns one corpus's files into stays."""
