"""`koda import`: brings over what grants or runs something, which is never read in place."""
