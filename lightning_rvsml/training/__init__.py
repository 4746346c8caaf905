"""What a fit needs: targets, objectives, loaders, scoring and the Trainer."""
