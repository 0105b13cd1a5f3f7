"""`koda demo`: the real console in a scratch project, with a scripted model and a typist."""
