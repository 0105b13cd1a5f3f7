"""Whether ordinary commands give the same result inside the sandbox as outside it."""
