"""Recognising classes from the phrases that describe them (sections 4.4 and 6.6)."""
