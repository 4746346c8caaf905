"""Using a fitted model: encoding, searching and deciding. Nothing here knows Lightning."""
