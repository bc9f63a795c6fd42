"""A task turns stays into samples: who is eligible, when the prediction is made, and the label."""
