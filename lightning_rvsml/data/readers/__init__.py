"""Files to sequences, and tables back out. Nothing here knows Lightning."""
