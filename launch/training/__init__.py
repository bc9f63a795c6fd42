"""The trainer, its loop, and the objectives that it trains."""
