"""The frames that views are built from: a dialog, a picker, a table and a form."""
