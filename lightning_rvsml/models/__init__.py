"""The LightningModules, and their checkpoints."""
