"""Checkpoints with seeded weights, and transformers as the judge of what they compute."""
