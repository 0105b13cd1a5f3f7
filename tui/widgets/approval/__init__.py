"""Puts a `Question` to the user: an approval, a choice or a form."""
