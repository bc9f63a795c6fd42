"""One table with a label column. Each row is a stay, with static values and notes."""
