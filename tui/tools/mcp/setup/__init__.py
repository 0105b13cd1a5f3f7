"""From a server's entry to the commands that install and start it."""
