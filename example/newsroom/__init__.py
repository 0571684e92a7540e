"""A newsroom's code, which its jobs share."""
