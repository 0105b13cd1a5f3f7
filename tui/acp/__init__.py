"""`koda acp`: the Agent Client Protocol, by which editors and scripts drive koda."""
