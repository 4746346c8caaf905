"""What training minimises. Nothing here knows Lightning."""
