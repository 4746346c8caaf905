"""Virtual sequences: what training sequences are pulled towards (section 4.4)."""
