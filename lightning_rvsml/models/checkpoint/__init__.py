"""What a model stores, and how files of earlier releases are opened."""
